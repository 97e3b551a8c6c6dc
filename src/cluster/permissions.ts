import type { Permission } from "../kube/access.ts";
import {
  ATTACHMENTS,
  CLAIMS,
  CLASSES,
  CONFIG_MAPS,
  ENDPOINTS,
  EVENTS,
  LEASES,
  NAMESPACES,
  NODES,
  SECRETS,
  PVS,
  type Target,
} from "../kube/resources.ts";

/** Its uid identifies the cluster. */
export const CLUSTER_ANCHOR: Target = { resource: NAMESPACES, name: "kube-system" };

/** All that the controller needs, and exactly what the shipped RBAC grants. */
export function requiredPermissions(namespace: string): Permission[] {
  const allow = (verbs: string, target: Target): Permission[] => verbs.split(" ").map((verb) => ({ verb, ...target }));
  return [
    ...allow("list watch patch", { resource: CLAIMS }),
    ...allow("patch", { resource: CLAIMS, subresource: "status" }),
    ...allow("get list watch create patch delete", { resource: PVS }),
    ...allow("list watch", { resource: CLASSES }),
    ...allow("get list watch", { resource: NODES }),
    ...allow("list watch patch", { resource: ATTACHMENTS }),
    ...allow("patch", { resource: ATTACHMENTS, subresource: "status" }),
    ...allow("create patch", { resource: EVENTS }),
    ...allow("list watch", { resource: LEASES }),
    ...allow("get", CLUSTER_ANCHOR),
    ...allow("get create patch", { resource: LEASES, namespace }),
    ...allow("get list watch create delete", { resource: SECRETS, namespace }),
    ...allow("get list watch create patch", { resource: CONFIG_MAPS, namespace }),
    ...allow("list watch", { resource: ENDPOINTS, namespace }),
  ];
}
