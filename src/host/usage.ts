import { Failure } from "../base/failure.ts";
import { attempt, CHECK_NODE, failed } from "./command.ts";
import type { Mount } from "./mount-table.ts";

const STAT_TIMEOUT_MS = 10_000;

interface Usage {
  total: number;
  used: number;
  available: number;
}

/** The file systems on which a call has hung. Asking again would only pile up processes that cannot be killed. */
const hanging = new Set<string>();

/** It asks a child process, because a call that hangs would take one of this process's four I/O threads for good. */
export async function usageOf({ path, deviceNumber }: Mount): Promise<{ bytes: Usage; inodes: Usage }> {
  if (hanging.has(deviceNumber)) {
    throw new Failure("Timeout", `${path} does not answer`, { fix: "Check that the node can reach its storage." });
  }
  const limit = { timeoutMs: STAT_TIMEOUT_MS, onExit: () => hanging.delete(deviceNumber) };
  const exit = await attempt("stat", ["-f", "-c", "%S %b %f %a %c %d", "--", path], limit).catch((error: Failure) => {
    if (error.code === "Timeout") hanging.add(deviceNumber);
    throw error;
  });
  if (exit.code !== 0) throw failed("stat", exit, { fix: CHECK_NODE });
  const [size = 0, blocks = 0, free = 0, available = 0, inodes = 0, freeInodes = 0] = exit.stdout
    .split(" ")
    .map(Number);
  return {
    bytes: { total: blocks * size, used: (blocks - free) * size, available: available * size },
    inodes: { total: inodes, used: inodes - freeInodes, available: freeInodes },
  };
}
