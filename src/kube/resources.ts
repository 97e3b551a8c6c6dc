export interface Resource {
  group: string;
  plural: string;
  kind: string;
  /** Absent for v1. */
  version?: string;
  /** The fixed address of something that is no collection. */
  path?: string;
  /** It comes from a CRD, so it may be missing, and takes no strategic merge patch. */
  isCustom?: boolean;
}

/** An object, or a collection when it has no name. */
export interface Target {
  resource: Resource;
  namespace?: string;
  name?: string;
  subresource?: "status" | "log";
}

const resource = (group: string, plural: string, kind: string): Resource => ({ group, plural, kind });

const snapshotResource = (plural: string, kind: string, group = "snapshot.storage.k8s.io"): Resource => ({
  ...resource(group, plural, kind),
  isCustom: true,
});
const groupResource = (plural: string, kind: string): Resource =>
  snapshotResource(plural, kind, "groupsnapshot.storage.k8s.io");

export const API_GROUPS: Resource = { ...resource("", "apis", "APIGroupList"), path: "/apis" };
export const ACCESS_REVIEWS = resource("authorization.k8s.io", "selfsubjectaccessreviews", "SelfSubjectAccessReview");
export const ATTACHMENTS = resource("storage.k8s.io", "volumeattachments", "VolumeAttachment");
export const ATTRIBUTES_CLASSES = resource("storage.k8s.io", "volumeattributesclasses", "VolumeAttributesClass");
export const CAPACITIES = resource("storage.k8s.io", "csistoragecapacities", "CSIStorageCapacity");
export const CLAIMS = resource("", "persistentvolumeclaims", "PersistentVolumeClaim");
export const CLASSES = resource("storage.k8s.io", "storageclasses", "StorageClass");
export const CONFIG_MAPS = resource("", "configmaps", "ConfigMap");
export const CSI_DRIVERS = resource("storage.k8s.io", "csidrivers", "CSIDriver");
export const DAEMON_SETS = resource("apps", "daemonsets", "DaemonSet");
export const DEPLOYMENTS = resource("apps", "deployments", "Deployment");
export const REPLICA_SETS = resource("apps", "replicasets", "ReplicaSet");
export const STATEFUL_SETS = resource("apps", "statefulsets", "StatefulSet");
export const WEBHOOKS = resource(
  "admissionregistration.k8s.io",
  "validatingwebhookconfigurations",
  "ValidatingWebhookConfiguration",
);
export const ENDPOINTS = resource("", "endpoints", "Endpoints");
export const CLUSTER_ROLE_BINDINGS = resource("rbac.authorization.k8s.io", "clusterrolebindings", "ClusterRoleBinding");
export const EVENTS = resource("", "events", "Event");
export const GROUP_CONTENTS = groupResource("volumegroupsnapshotcontents", "VolumeGroupSnapshotContent");
export const GROUP_SNAPSHOTS = groupResource("volumegroupsnapshots", "VolumeGroupSnapshot");
export const LEASES = resource("coordination.k8s.io", "leases", "Lease");
export const NAMESPACES = resource("", "namespaces", "Namespace");
export const NETWORK_POLICIES = resource("networking.k8s.io", "networkpolicies", "NetworkPolicy");
export const NODES = resource("", "nodes", "Node");
export const PODS = resource("", "pods", "Pod");
export const RULES_REVIEWS = resource("authorization.k8s.io", "selfsubjectrulesreviews", "SelfSubjectRulesReview");
export const SECRETS = resource("", "secrets", "Secret");
export const SERVER_VERSION: Resource = { ...resource("", "version", "Version"), path: "/version" };
export const SNAPSHOTS = snapshotResource("volumesnapshots", "VolumeSnapshot");
export const SNAPSHOT_CLASSES = snapshotResource("volumesnapshotclasses", "VolumeSnapshotClass");
export const SNAPSHOT_CONTENTS = snapshotResource("volumesnapshotcontents", "VolumeSnapshotContent");
export const SUBJECT_REVIEWS = resource("authorization.k8s.io", "subjectaccessreviews", "SubjectAccessReview");
export const VOLUME_MIGRATIONS: Resource = {
  ...resource("cns.vmware.com", "cnsvspherevolumemigrations", "CnsVSphereVolumeMigration"),
  version: "v1alpha1",
  isCustom: true,
};
export const PVS = resource("", "persistentvolumes", "PersistentVolume");

export function apiVersionOf({ group, version = "v1" }: Resource): string {
  return group ? `${group}/${version}` : version;
}

export function pathOf({ resource, namespace, name, subresource }: Target): string {
  if (resource.path) return resource.path;
  const segments = [...(namespace ? ["namespaces", namespace] : []), resource.plural, name, subresource];
  const tail = segments.flatMap((segment) => (segment ? [encodeURIComponent(segment)] : []));
  return `/${resource.group ? "apis" : "api"}/${apiVersionOf(resource)}/${tail.join("/")}`;
}

/** An action in RBAC's words, such as `list secrets in namespace storage`. */
export function describeAction(verb: string, { resource, namespace, subresource }: Target): string {
  const name = `${resource.plural}${resource.group && `.${resource.group}`}${subresource ? `/${subresource}` : ""}`;
  return `${verb} ${name} ${namespace ? `in namespace ${namespace}` : "at cluster scope"}`;
}

/** Narrows a listing or a watch to one object. */
export function named(name: string): { fieldSelector: string } {
  return { fieldSelector: `metadata.name=${name}` };
}
