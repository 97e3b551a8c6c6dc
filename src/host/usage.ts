import { attempt, CHECK_NODE, failed } from "./command.ts";

const STAT_TIMEOUT_MS = 10_000;

interface Usage {
  total: number;
  used: number;
  available: number;
}

/**
 * `undefined` for a FUSE mount whose client has died. It asks a child process, because a call that hangs on
 * unreachable storage would take one of this process's four I/O threads for good.
 */
export async function usageOf(path: string): Promise<{ bytes: Usage; inodes: Usage } | undefined> {
  const exit = await attempt("stat", ["-f", "-c", "%S %b %f %a %c %d", "--", path], { timeoutMs: STAT_TIMEOUT_MS });
  if (/Transport endpoint is not connected|connection abort/.test(exit.stderr)) return undefined;
  if (exit.code !== 0) throw failed("stat", exit, { fix: CHECK_NODE });
  const [size = 0, blocks = 0, free = 0, available = 0, inodes = 0, freeInodes = 0] = exit.stdout
    .split(" ")
    .map(Number);
  return {
    bytes: { total: blocks * size, used: (blocks - free) * size, available: available * size },
    inodes: { total: inodes, used: inodes - freeInodes, available: freeInodes },
  };
}
