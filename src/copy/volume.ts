// The volume in a move's pod, which is a mounted file system or a raw device.
import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { stat, statfs } from "node:fs/promises";
import { promisify } from "node:util";
import { MIB } from "../base/quantity.ts";

export const run = promisify(execFile);

export async function isRaw(path: string): Promise<boolean> {
  return !(await stat(path)).isDirectory();
}

/** A device's size, or what a file system has in use. */
export async function bytesOf(path: string): Promise<number> {
  if (await isRaw(path)) return Number((await run("blockdev", ["--getsize64", path])).stdout);
  const { blocks, bfree, bsize } = await statfs(path);
  return (blocks - bfree) * bsize;
}

/** What this node has cached of a device is stale if a pod has written past that cache, or from another node. */
export async function dropCache(device: string): Promise<void> {
  await run("dd", [`if=${device}`, "iflag=nocache", "count=0"]);
}

/** The hash of a device's first bytes. A shorter device counts as if it ended in zeros. */
export async function hashOf(device: string, bytes: number): Promise<string> {
  await dropCache(device);
  const hash = createHash("sha256");
  const stream = createReadStream(device, { end: bytes - 1, highWaterMark: 4 * MIB });
  for await (const chunk of stream) hash.update(chunk as Buffer);
  const zeros = Buffer.alloc(MIB);
  for (let left = bytes - stream.bytesRead; left > 0; left -= MIB) hash.update(zeros.subarray(0, left));
  return hash.digest("hex");
}

export async function isAllZeros(device: string): Promise<boolean> {
  const zeros = Buffer.alloc(MIB);
  for await (const chunk of createReadStream(device, { highWaterMark: MIB }))
    if (!zeros.subarray(0, (chunk as Buffer).length).equals(chunk as Buffer)) return false;
  return true;
}
