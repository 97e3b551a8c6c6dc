// A Gluster mount lasts as long as its client process, and the end of a container kills all in its control groups.
import { existsSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { join, relative } from "node:path";
import { run } from "./command.ts";
import { MountTable } from "./mount-table.ts";

export interface GlusterClient {
  pid: string;
  mountPath: string;
}

/** Empty for a process that has just ended. */
function readProcess(pid: string, file: string): Promise<string> {
  return readFile(`/proc/${pid}/${file}`, "utf8").catch(() => "");
}

export async function glusterClients(): Promise<GlusterClient[]> {
  const clients = [];
  for (const pid of (await readdir("/proc")).filter((name) => /^\d+$/.test(name))) {
    if ((await readProcess(pid, "comm")) !== "glusterfs\n") continue;
    const mountPath = (await readProcess(pid, "cmdline")).split("\0").at(-2);
    if (mountPath) clients.push({ pid, mountPath });
  }
  return clients;
}

/** Control groups have their real names, and can be joined, only in the host's namespace. Linux 3.10 has no other. */
function runOnHost(script: string, ...args: string[]): Promise<string> {
  const namespaces = existsSync("/proc/1/ns/cgroup") ? ["--cgroup"] : [];
  return run("nsenter", ["--target", "1", ...namespaces, "--", "sh", "-ec", script, "sh", ...args], {
    fix: "Run the node plugin privileged, with hostPID.",
  });
}

/** The files through which a process joins the groups listed, in the form of /proc/PID/cgroup. */
export function memberFiles(groups: string, { mounts }: MountTable): string[] {
  return [...groups.matchAll(/^\d+:([^:,]*)[^:]*:(.*)$/gm)].flatMap(([, controller, group = ""]) => {
    const hierarchy = mounts.find(({ fsType, fsOptions }) =>
      controller ? fsType === "cgroup" && fsOptions.includes(controller) : fsType === "cgroup2",
    );
    return hierarchy ? [join(hierarchy.path, relative(hierarchy.root, group), "cgroup.procs")] : [];
  });
}

/** Moves a client into the control groups of the host's first process, which last until the host stops. */
export async function handToHost({ pid }: GlusterClient): Promise<void> {
  if (["", await readProcess("1", "cgroup")].includes(await readProcess(pid, "cgroup"))) return;
  const hostMounts = new MountTable(await runOnHost("cat /proc/1/mountinfo"));
  const files = memberFiles(await runOnHost("cat /proc/1/cgroup"), hostMounts);
  await runOnHost('pid=$1; shift; for file; do env echo "$pid" > "/proc/1/root$file"; done', pid, ...files);
}
