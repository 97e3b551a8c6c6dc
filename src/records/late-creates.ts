// A ConfigMap with one entry, by owner uid, for each create that was never answered and may still make a volume or a snapshot.
import type { V1ConfigMap } from "@kubernetes/client-node";
import * as z from "zod/mini";
import { parseJson } from "../base/json.ts";
import type { Names } from "../config/names.ts";
import type { Wire } from "../kube/objects.ts";
import { FORMAT } from "./keys.ts";

const Entry = z.object({
  format: z.literal(FORMAT),
  /** `namespace/name` */
  claim: z.string(),
  /** The volume was to be a restore or a clone. */
  isCopy: z.optional(z.boolean()),
  /** A snapshot was to be made, of this volume. `claim` is then the name of its content, and `kept` has snapshots. */
  sourceId: z.optional(z.string()),
  isBackup: z.optional(z.boolean()),
  backend: z.string(),
  endpoint: z.string(),
  /** Epoch milliseconds. */
  until: z.number(),
  /** The volumes that a PV has recorded: none for a claim that went without. Absent while the claim is undecided. */
  kept: z.optional(z.array(z.string())),
});

export type LateCreate = Omit<z.infer<typeof Entry>, "format">;

export function lateCreatesName({ hash }: Names): string {
  return `stowage-late-creates-${hash}`;
}

/** An entry that cannot be read proves nothing, so its volumes are left to `audit`. */
export function readLateCreates({ data = {} }: Wire<V1ConfigMap>): [string, LateCreate][] {
  return Object.entries(data).flatMap(([uid, text]): [string, LateCreate][] => {
    const entry = parseJson(Entry, text);
    return entry ? [[uid, entry]] : [];
  });
}

export function lateCreateText(entry: LateCreate): string {
  return JSON.stringify({ format: FORMAT, ...entry });
}
