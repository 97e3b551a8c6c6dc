// The endpoint allowlist is a ConfigMap of every (address, Secret) pair that a class of ours has named.
import type { V1ConfigMap } from "@kubernetes/client-node";
import * as z from "zod/mini";
import type { Endpoint } from "../backends/backend-type.ts";
import { parseJson } from "../base/json.ts";
import { clean, digest, splitList } from "../base/text.ts";
import { identityOf, type Stored, type Wire } from "../kube/objects.ts";
import { KEYS } from "./keys.ts";

const Entry = z.looseObject({
  url: z.optional(
    z.pipe(
      z.pipe(
        z.string(),
        z.transform((typed) => clean(typed).replace(/\/+$/, "")),
      ),
      z.url({ protocol: /^https?$/ }),
    ),
  ),
  user: z.optional(z.string()),
  secret: z.optional(z.object({ namespace: z.string(), name: z.string() })),
  /** The back end of each class that has named the pair, as `class:backend`. */
  classes: z.array(z.string()),
  revoked: z.optional(z.boolean()),
});

export type AllowlistEntry = z.infer<typeof Entry>;

export interface Allowlist extends Stored {
  /** An entry that an edit has made unreadable is `undefined`. */
  entries: ReadonlyMap<string, AllowlistEntry | undefined>;
  /** The entries as they were typed. */
  texts: Readonly<Record<string, string>>;
  /** The owner tags whose snapshots an operator has given to this cluster. */
  acceptedTags?: readonly string[];
}

export function readAllowlist(raw: Wire<V1ConfigMap>): Allowlist {
  const entries = Object.entries(raw.data ?? {}).map(([key, text]) => [key, parseJson(Entry, text)] as const);
  const acceptedTags = splitList(raw.metadata.annotations?.[KEYS.acceptedTags] ?? "");
  return { ...identityOf(raw), entries: new Map(entries), texts: raw.data ?? {}, acceptedTags };
}

/** The key stays when an administrator edits the entry, which is how PVs follow a back end that has moved. */
export function endpointKey({ url = "", user = "", secret }: Endpoint): string {
  return digest(12, url, user, secret?.namespace ?? "", secret?.name ?? "");
}

export function classUse(className: string, backend: string): string {
  return `${className}:${backend}`;
}

export function usesOf(entry: AllowlistEntry): { className: string; backend: string }[] {
  return entry.classes.map((use) => {
    const [className = "", backend = ""] = use.split(":");
    return { className, backend };
  });
}

export function entryText(entry: Endpoint & { classes: readonly string[] }): string {
  return `${JSON.stringify(entry, undefined, 2)}\n`;
}
