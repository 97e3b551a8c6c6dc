// mount.glusterfs is a shell script that splits its arguments into words, so each is checked to be one plain word.
import { once } from "node:events";
import { createReadStream } from "node:fs";
import { rm, stat } from "node:fs/promises";
import { connect, isIP } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { asFailure, invalid } from "../base/failure.ts";
import { clean, excerpt } from "../base/text.ts";
import type { Mount } from "./mount-table.ts";
import { mountFileSystem } from "./mounts.ts";

export const GLUSTER_FS_TYPE = "fuse.glusterfs";

const LOG_FOLDER = "/var/log/glusterfs";
const GLUSTERD_PORT = 24007;
const KNOCK_MS = 3_000;

export interface GlusterVolume {
  name: string;
  servers: readonly string[];
}

export function parseGlusterVolume(typedName: string, typedServers: string): GlusterVolume {
  const name = clean(typedName);
  if (!/^\w[\w-]*$/.test(name)) {
    throw invalid(`"${excerpt(name, 80)}" is not a Gluster volume name`, "Correct the volume attribute named volume.");
  }
  const listed = clean(typedServers).split(/[\s,]+/);
  const servers = [...new Set(listed.filter(Boolean).map((server) => server.replace(/^\[(.*)\]$/, "$1")))];
  const bad = servers.find((server) => !isIP(server) && !/^\w[\w.-]*$/.test(server));
  if (bad !== undefined || servers.length === 0) {
    throw invalid(
      bad === undefined ? `Gluster volume ${name} has no servers` : `"${excerpt(bad, 80)}" is not a Gluster server`,
      "Set the volume attribute named servers to host names or addresses, with commas between them.",
    );
  }
  return { name, servers };
}

export function isMountOf({ name }: GlusterVolume, mount: Mount): boolean {
  return mount.fsType === GLUSTER_FS_TYPE && /:\/?([\w-]+)(\.tcp|\.rdma)?(\/[^:]*)?$/.exec(mount.source)?.[1] === name;
}

/** The client would wait two minutes for a server that is switched off before it tried the next. */
async function answeringFirst(servers: readonly string[]): Promise<string[]> {
  const sockets = servers.map((host) => ({ host, socket: connect(GLUSTERD_PORT, host).on("error", () => {}) }));
  const signal = AbortSignal.timeout(KNOCK_MS);
  const answers = sockets.map(({ host, socket }) => once(socket, "connect", { signal }).then(() => [host]));
  const first = await Promise.any(answers).catch(() => []);
  for (const { socket } of sockets) socket.destroy();
  return [...new Set([...first, ...servers])];
}

/** The client asks each server in turn for the volume's layout, and from then on talks to all of its bricks. */
export async function mountGluster(volume: GlusterVolume, path: string, options: readonly string[]): Promise<void> {
  if (/[\s*?\\]/.test(path)) {
    throw invalid(`Gluster cannot mount at "${excerpt(path)}"`, "Use a path with no white space, \\, * or ?.");
  }
  const servers = (await answeringFirst(volume.servers)).join(",");
  const log = options.findLast((option) => option.startsWith("log-file="))?.slice("log-file=".length) || logOf(path);
  const logged = (await stat(log).catch(() => undefined))?.size ?? 0;
  const fix = `Check that the volume is started, and that this node reaches ${servers} on port ${GLUSTERD_PORT} and the bricks' ports.`;
  try {
    // With auto_unmount, the end of an old client could unmount the mount that has replaced its own.
    const kept = options.filter((option) => option !== "auto_unmount");
    await mountFileSystem(path, { fsType: "glusterfs", source: `${servers}:${volume.name}`, options: kept, fix });
  } catch (error) {
    const failure = asFailure(error);
    const causes = await errorsIn(log, logged);
    const isSilenced = !causes && options.some((option) => /^log-(file|level)=/.test(option));
    throw failure.with({
      message: `Gluster volume ${volume.name} did not mount: ${causes || failure.message}`,
      fix:
        failure.fix + (isSilenced ? " To see the client's own reason, drop the options log-file and log-level." : ""),
    });
  }
}

/** The client's own choice of a log. */
function logOf(path: string): string {
  return join(LOG_FOLDER, `${path.slice(1).replaceAll("/", "-")}.log`);
}

/** The logs are on the node's disk, where each volume that was ever mounted would leave one. */
export async function removeClientLog(path: string): Promise<void> {
  await rm(logOf(path)).catch(() => {});
}

/** The mount helper says only that it failed. The client says why, in its log. */
async function errorsIn(log: string, start: number): Promise<string> {
  // Reading a device or a pipe might never end.
  if (!(await stat(log).catch(() => undefined))?.isFile()) return "";
  const lines = await text(createReadStream(log, { start })).catch(() => "");
  const errors = [...lines.matchAll(/^\[.*?\] (?:E|I(?=.*disconnected from remote-host)) .*? 0-[\w-]+: (.*)$/gm)];
  return excerpt([...new Set(errors.map(([, message]) => message?.trim()))].join("; "), 300);
}
