import type { ParsedClass } from "../../backends/class-config.ts";
import { Failure, invalid } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import { noCsiDriverName } from "../../config/names.ts";
import { isNewer } from "../../kube/objects.ts";
import { pvNameFor, type Claim, type ClaimRequest } from "../../records/claim.ts";
import type { StorageClass } from "../../records/storage-class.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { classHasNamed, backendRefOf, type BackendRef } from "../../cluster/endpoints.ts";

export type ClaimStep =
  | { do: "nothing"; why: string }
  /** Someone else acts next, and explains it. */
  | { do: "wait"; why: string; onBinder?: true }
  | { do: "refuse"; failure: Failure }
  /** The class came after the claim, and the PV controller would take up to 15 s to notice. */
  | { do: "nudge"; storageClass: StorageClass }
  | { do: "reschedule"; node: string }
  | { do: "create"; backendRef: BackendRef; storageClass: StorageClass; config: ParsedClass }
  | { do: "settle"; backendRef: BackendRef; deadline: number }
  | { do: "release" };

/** The next step for a claim. `provenAbsent` says that its intent is known to have made no volume. */
export function decideClaim(cluster: Cluster, claim: Claim, provenAbsent = false): ClaimStep {
  const volume = cluster.pvs.get(pvNameFor(claim));
  if (!claim.intent) {
    if (claim.volumeName && claim.assigned && claim.lastFailure) return { do: "release" };
    return decideProvisioning(cluster, claim);
  }
  if (volume?.details?.ours) {
    // Releasing only once it is bound means that no stale cache ever shows an unbound claim with no intent.
    const binding = !claim.deleting && claim.phase === "Pending" && (claim.volumeName ?? volume.name) === volume.name;
    return binding ? binderIsNext(`bind it to ${volume.name}`) : { do: "release" };
  }
  // It was bound to our PV, which has been removed by force. Its volume may hold data, so it is left alone.
  if (!volume && claim.volumeName === pvNameFor(claim)) return { do: "release" };

  const doubt = provenAbsent ? undefined : doubtOf(cluster, claim);
  if (doubt) return { do: "settle", ...doubt };
  const next = decideProvisioning(cluster, claim);
  return next.do === "create" ? next : { do: "release" };
}

/** Where a volume may exist. An intent that the claim's class cannot have led to is forged, and points nowhere. */
function doubtOf(cluster: Cluster, claim: Claim): { backendRef: BackendRef; deadline: number } | undefined {
  const intent = claim.intent?.parsed;
  if (intent && classHasNamed(cluster, claim.className ?? "", intent)) {
    return { backendRef: { backend: intent.backend, endpoint: intent.endpoint }, deadline: intent.deadline };
  }
  const config = cluster.ownClassOf(claim)?.config;
  return config && !(config instanceof Failure) ? { backendRef: backendRefOf(config), deadline: Infinity } : undefined;
}

function decideProvisioning(cluster: Cluster, claim: Claim): ClaimStep {
  const { request, className } = claim;
  if (claim.volumeName || !request) return { do: "nothing", why: `it names PV ${claim.volumeName}` };
  if (claim.deleting) return { do: "nothing", why: "it is being deleted" };
  if (!className) return { do: "nothing", why: "it names no StorageClass" };

  const storageClass = cluster.classes.get(className);
  if (!storageClass) {
    if (!claim.assigned) return { do: "wait", why: `StorageClass ${excerpt(className, 253)} does not exist` };
    return refuse(
      `StorageClass ${excerpt(className, 253)} does not exist`,
      "Create it; the claim then binds by itself.",
    );
  }
  if (storageClass.provisioner !== cluster.names.provisioner) {
    return { do: "nothing", why: `StorageClass ${className} names provisioner ${storageClass.provisioner}` };
  }
  if (storageClass.waitsForConsumer && !request.selectedNode) {
    return { do: "wait", why: "its class is WaitForFirstConsumer, and no pod that uses it has been given a node" };
  }
  if (!claim.assigned) {
    // Versions of two types compare only if they share an etcd. If not, this costs a needless write or the resync.
    const classCameLater = isNewer(storageClass.resourceVersion, claim.resourceVersion);
    if (classCameLater && request.classSeen !== storageClass.uid) return { do: "nudge", storageClass };
    return binderIsNext("look for an existing PV that fits it");
  }
  return decideAssigned(cluster, claim, request, storageClass);
}

function decideAssigned(cluster: Cluster, claim: Claim, request: ClaimRequest, storageClass: StorageClass): ClaimStep {
  const { dataSource, selectedNode } = request;
  if (dataSource && !["", "snapshot.storage.k8s.io"].includes(dataSource.group)) {
    return { do: "wait", why: `its data source is a ${dataSource.kind}, which is left to its volume populator` };
  }
  const existing = cluster.pvs.get(pvNameFor(claim));
  if (existing?.details?.ours) return binderIsNext(`bind it to ${existing.name}`);
  if (existing) {
    return refuse(
      `a PV named ${existing.name} exists, but Stowage did not make it`,
      "Delete that PV, or recreate the claim.",
    );
  }
  if (selectedNode && !cluster.nodes.get(selectedNode)) return { do: "reschedule", node: selectedNode };

  const { config } = storageClass;
  if (config instanceof Failure) return { do: "refuse", failure: config };
  if (config.backendType.accessKind === "csi" && !cluster.names.csiDriver) {
    return { do: "refuse", failure: noCsiDriverName(cluster.names) };
  }
  return unsupported(request, config) ?? { do: "create", backendRef: backendRefOf(config), storageClass, config };
}

function unsupported(request: ClaimRequest, { backendType }: ParsedClass): ClaimStep | undefined {
  const badMode = request.accessModes.find((mode) => !backendType.accessModes.some((served) => served === mode));
  if (badMode) {
    return refuse(
      `access mode ${badMode} is not supported by the ${backendType.name} back end`,
      `Recreate the claim with ${backendType.accessModes.join(" or ")}, or with a class of shared file volumes.`,
    );
  }
  if (request.volumeMode === "Block" && !backendType.isBlockDevice) {
    return refuse(
      `volumeMode Block is not supported by the ${backendType.name} back end`,
      "Recreate the claim with volumeMode Filesystem, or with a class of block volumes.",
    );
  }
  if (request.hasSelector) {
    return refuse(
      "a claim with a selector can only bind to an existing PV",
      "Create a PV with those labels, or recreate the claim without spec.selector.",
    );
  }
  if (request.dataSource) {
    return refuse(
      `the data source is a ${excerpt(request.dataSource.kind, 80)}, but Stowage can neither clone volumes nor restore snapshots`,
      "Recreate the claim without dataSource and dataSourceRef, and copy the data in.",
    );
  }
  if (request.attributesClass) {
    return refuse("volumeAttributesClassName is not supported", "Recreate the claim without it.");
  }
  return undefined;
}

function binderIsNext(task: string): ClaimStep {
  return { do: "wait", why: `Kubernetes has yet to ${task}`, onBinder: true };
}

function refuse(cause: string, fix: string): ClaimStep {
  return { do: "refuse", failure: invalid(cause, fix) };
}
