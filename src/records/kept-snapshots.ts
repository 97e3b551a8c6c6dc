// Velero keeps no VolumeSnapshotContent for a finished backup, so ConfigMaps remember which snapshots it relies on.
import type { V1ConfigMap } from "@kubernetes/client-node";
import * as z from "zod/mini";
import { parseJson } from "../base/json.ts";
import { digest } from "../base/text.ts";
import type { Names } from "../config/names.ts";
import type { Wire } from "../kube/objects.ts";
import { FORMAT } from "./keys.ts";

const Entry = z.object({ format: z.literal(FORMAT), handle: z.string(), endpoint: z.string(), backup: z.string() });
export type KeptSnapshot = Omit<z.infer<typeof Entry>, "format">;

export function keptSnapshotsPrefix({ hash }: Names): string {
  return `stowage-kept-snapshots-${hash}-`;
}

/** The entries are spread over 16 ConfigMaps, since one holds only about 6,000. */
export function placeOfKept(names: Names, handle: string): { name: string; key: string } {
  const key = digest(16, handle);
  return { name: keptSnapshotsPrefix(names) + key.charAt(0), key };
}

export function keptSnapshotText(entry: KeptSnapshot): string {
  return JSON.stringify({ format: FORMAT, ...entry });
}

export function readKeptSnapshots({ data = {} }: Wire<V1ConfigMap>): KeptSnapshot[] {
  return Object.values(data).flatMap((text) => parseJson(Entry, text) ?? []);
}
