import type { V1Pod } from "@kubernetes/client-node";
import type { Wire } from "../kube/objects.ts";

/** The claims that a pod has mounted or is about to. One that has ended has none. */
export function claimsInUse({ metadata, spec, status }: Wire<V1Pod>): string[] {
  if (status?.phase === "Succeeded" || status?.phase === "Failed") return [];
  return (spec?.volumes ?? []).flatMap(({ name, persistentVolumeClaim, ephemeral }) =>
    ephemeral ? `${metadata.name}-${name}` : (persistentVolumeClaim?.claimName ?? []),
  );
}
