import type { Permission } from "../kube/access.ts";
import {
  ATTACHMENTS,
  CLAIMS,
  CLASSES,
  CLUSTER_ROLE_BINDINGS,
  CONFIG_MAPS,
  ENDPOINTS,
  EVENTS,
  LEASES,
  NAMESPACES,
  NODES,
  PVS,
  SECRETS,
  VOLUME_MIGRATIONS,
  type Target,
} from "../kube/resources.ts";

/** Its uid identifies the cluster. */
export const CLUSTER_ANCHOR: Target = { resource: NAMESPACES, name: "kube-system" };

export function allow(verbs: string, target: Target): Permission[] {
  return verbs.split(" ").map((verb) => ({ verb, ...target }));
}

/** It is used only when another namespace has a Lease for our name, so a replica is ready without it. */
export const CHECK_RIVALS: readonly Permission[] = allow("list", { resource: CLUSTER_ROLE_BINDINGS });

/** It is used only for vSphere disks that VMware's driver has registered, so a replica is ready without it. */
export const FIND_MIGRATED_DISKS: readonly Permission[] = allow("list", { resource: VOLUME_MIGRATIONS });

/** For the caches, the Lease, events and the deployment's own ConfigMaps. Each feature declares the rest. */
export function sharedPermissions(namespace: string): Permission[] {
  return [
    ...[CLAIMS, CLASSES, ATTACHMENTS, LEASES].flatMap((resource) => allow("list watch", { resource })),
    ...allow("get list watch patch", { resource: PVS }),
    ...allow("get list watch", { resource: NODES }),
    ...allow("create patch", { resource: EVENTS }),
    ...allow("get", CLUSTER_ANCHOR),
    ...allow("get create patch", { resource: LEASES, namespace }),
    ...allow("get list watch create patch", { resource: CONFIG_MAPS, namespace }),
    ...[SECRETS, ENDPOINTS].flatMap((resource) => allow("list watch", { resource, namespace })),
  ];
}
