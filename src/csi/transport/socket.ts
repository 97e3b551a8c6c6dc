// During a rolling update two plugins share a socket's path: the new one takes it over, and the old one then stops.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { lstat, mkdir, rename, rm } from "node:fs/promises";
import { createServer, type Socket } from "node:net";
import { dirname, join } from "node:path";
import { invalid, messageOf } from "../../base/failure.ts";
import { unlessMissing } from "../../host/paths.ts";

/** Listens at `path`, and resolves with the function that ends this. */
export async function holdSocket(path: string, accept: (connection: Socket) => void): Promise<() => Promise<void>> {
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
