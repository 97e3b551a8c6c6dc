// During a rolling update two plugins share a socket's path: the new one takes it over, and the old one then stops.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { lstat, mkdir, rename, rm } from "node:fs/promises";
import { createServer, type Socket } from "node:net";
import { dirname, join } from "node:path";
import { sleep } from "../../base/async.ts";
import { invalid, messageOf } from "../../base/failure.ts";
import { unlessMissing } from "../../host/paths.ts";

const LOOK_MS = 500;

async function bind(path: string, accept: (connection: Socket) => void): Promise<() => Promise<void>> {
  const listener = createServer(accept);
  // Closing a listener removes the name that it was bound to, whoever has that by then. Kubelet skips dotted names.
  const temporary = join(dirname(path), `.${randomBytes(3).toString("hex")}`);
  try {
    await mkdir(dirname(path), { recursive: true, mode: 0o750 });
    const existing = await lstat(path).catch(unlessMissing);
    if (existing && !existing.isSocket()) throw new Error("something other than a socket is there");
    await once(listener.listen(temporary), "listening");
    const { ino } = await lstat(temporary);
    await rename(temporary, path);
    return async () => {
      if ((await lstat(path).catch(unlessMissing))?.ino === ino) await rm(path, { force: true });
      listener.close();
    };
  } catch (error) {
    listener.close();
    throw invalid(
      `cannot listen on ${path}: ${messageOf(error)}`,
      "Point CSI_ENDPOINT at a socket in a folder that this user can write to.",
    );
  }
}

/**
 * Listens at `path`, and again whenever the path has been removed, as a plugin of version 0.1.0 does when it stops.
 * Resolves with the function that ends this.
 */
export async function holdSocket(
  path: string,
  accept: (connection: Socket) => void,
  onRemoved: () => void,
): Promise<() => Promise<void>> {
  let release = await bind(path, accept);
  const ending = new AbortController();
  const renewIfRemoved = async (): Promise<void> => {
    if (await lstat(path).catch(unlessMissing)) return;
    onRemoved();
    const releaseOld = release;
    release = await bind(path, accept);
    await releaseOld();
  };
  const watch = async (): Promise<void> => {
    for (;;) await sleep(LOOK_MS, ending.signal).then(() => renewIfRemoved().catch(() => {}));
  };
  const watching = watch().catch(() => {});
  return async () => {
    ending.abort();
    await watching;
    await release();
  };
}
