// The names by which PVs and Nodes refer to a volume: its id, its iSCSI target, its Gluster volume, or an alias.
// A PV can hold several, and they need not agree, so each of them protects the volume that it leads to.
import type { V1PersistentVolumeSpec } from "@kubernetes/client-node";
import { methodOf, methodOfPV } from "../access/table.ts";
import type { BackendType } from "../backends/backend-type.ts";
import type { Volume } from "../backends/backend.ts";
import { clean } from "../base/text.ts";

/** In the one spelling of the back end that could have issued it. `stowage csi` adds `@…` to the ids that it hands out. */
export function canonicalId(types: readonly BackendType[], typed: string): string {
  const text = clean(typed);
  const ids = [text, text.replace(/@.*/, "")].flatMap((form) => types.map((type) => type.parseId(form)));
  return ids.find(Boolean) ?? text;
}

/** What a node would connect to, if the PV's source says. */
export function sourceReference(types: readonly BackendType[], spec: V1PersistentVolumeSpec): string | undefined {
  return methodOfPV(spec).referenceIn?.(spec) ?? (spec.csi && canonicalId(types, spec.csi.volumeHandle));
}

export function referencesTo({ id, aliases = [], access }: Volume): string[] {
  const reference = methodOf(access).reference?.(access);
  return reference ? [id, ...aliases, reference] : [id, ...aliases];
}
