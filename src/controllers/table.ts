import type { Finding } from "../cluster/findings.ts";
import { CHECK_RIVALS, FIND_MIGRATED_DISKS, sharedPermissions } from "../cluster/permissions.ts";
import type { ClusterView } from "../cluster/view.ts";
import type { Permission } from "../kube/access.ts";
import { ALLOWLIST } from "./allowlist/feature.ts";
import { ATTACH } from "./attach/feature.ts";
import { CAPACITY } from "./capacity/feature.ts";
import type { Options } from "./controller.ts";
import { FAILOVER } from "./failover/feature.ts";
import type { Explained, Feature } from "./feature.ts";
import { GROUP_SNAPSHOT } from "./group-snapshots/feature.ts";
import { MODIFY } from "./modify/feature.ts";
import { PROVISION } from "./provision/feature.ts";
import { RESIZE } from "./resize/feature.ts";
import { SNAPSHOT } from "./snapshot/feature.ts";
import { VOLUME } from "./volume/feature.ts";
import { ZONES } from "./zones/feature.ts";

/** `stowage explain` prints their steps in this order. */
const FEATURES: readonly Feature[] = [
  ALLOWLIST,
  PROVISION,
  RESIZE,
  MODIFY,
  VOLUME,
  ATTACH,
  SNAPSHOT,
  GROUP_SNAPSHOT,
  ZONES,
  CAPACITY,
  FAILOVER,
];

export function enabledFeatures(options: Partial<Options>): Feature[] {
  return FEATURES.filter(({ isEnabled }) => isEnabled?.(options) ?? true);
}

export function requiredPermissions(namespace: string, options: Partial<Options> = {}): Permission[] {
  const declared = enabledFeatures(options).flatMap(({ permissions }) => permissions?.(namespace) ?? []);
  // Two features can need the same permission.
  return [...new Map([...sharedPermissions(namespace), ...declared].map((one) => [JSON.stringify(one), one])).values()];
}

/** The shipped roles have these too. */
export function optionalPermissions(): Permission[] {
  return [...CHECK_RIVALS, ...FIND_MIGRATED_DISKS, ...FEATURES.flatMap((feature) => feature.optionalPermissions ?? [])];
}

export async function nextSteps<Kind extends keyof Explained>(
  view: ClusterView,
  kind: Kind,
  object: Explained[Kind],
): Promise<Finding[]> {
  return (await Promise.all(FEATURES.map(({ explain }) => explain?.[kind]?.(view, object) ?? []))).flat();
}
