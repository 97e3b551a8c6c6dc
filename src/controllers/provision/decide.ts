import { checkModes } from "../../backends/backend-type.ts";
import type { ParsedClass } from "../../backends/class-config.ts";
import { Failure, invalid } from "../../base/failure.ts";
import { formatQuantity } from "../../base/quantity.ts";
import { excerpt } from "../../base/text.ts";
import { attributeIn, withAttribute } from "../../cluster/attributes.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { backendRefOf, classHasNamed, type BackendRef } from "../../cluster/endpoints.ts";
import { isUnboundCopy, rebindCommand } from "../../cluster/ownership.ts";
import { decideSource, type ClaimSource } from "../../cluster/sources.ts";
import { noCsiDriverName } from "../../config/names.ts";
import { isNewer } from "../../kube/objects.ts";
import { pvNameFor, type Claim, type ClaimRequest } from "../../records/claim.ts";
import { isManaged, type PV } from "../../records/pv.ts";
import type { StorageClass } from "../../records/storage-class.ts";

export type ClaimStep =
  | { do: "nothing"; why: string }
  /** Someone else acts next, and explains it. */
  | { do: "wait"; why: string }
  | { do: "refuse"; failure: Failure }
  /** The class came after the claim, and the PV controller would take up to 15 s to notice. */
  | { do: "trigger-resync"; storageClass: StorageClass }
  | { do: "reschedule"; node: string }
  | {
      do: "create";
      backendRef: BackendRef;
      storageClass: StorageClass;
      config: ParsedClass;
      source?: ClaimSource;
      /** The value that the claim's VolumeAttributesClass has put into `config`. */
      attribute?: string;
    }
  /** Find out what the create on record has made. */
  | { do: "settle"; backendRef: BackendRef }
  /** Remove our finalizer and our notes from the claim. */
  | { do: "release" };

/** The next step for a claim. `provenAbsent` says that its intent is known to have made no volume. */
export function decideClaim(cluster: Cluster, claim: Claim, provenAbsent = false): ClaimStep {
  const pv = cluster.pvs.get(pvNameFor(claim));
  if (!claim.intent) {
    if (claim.volumeName && claim.assigned && claim.lastFailure) return { do: "release" };
    return decideProvisioning(cluster, claim);
  }
  if (pv?.details?.ours) {
    // The intent stays until the claim is bound. A stale cache could otherwise show an unbound claim with no intent.
    const binding = !claim.deleting && claim.phase === "Pending" && (claim.volumeName ?? pv.name) === pv.name;
    return binding ? binderIsNext(`bind it to ${pv.name}`) : { do: "release" };
  }
  // It was bound to our PV, which has been removed by force. Its volume may hold data, so it is left alone.
  if (!pv && claim.volumeName === pvNameFor(claim)) return { do: "release" };

  const pending = provenAbsent ? undefined : pendingCreate(cluster, claim);
  if (pending) return { do: "settle", backendRef: pending };
  const next = decideProvisioning(cluster, claim);
  return next.do === "create" ? next : { do: "release" };
}

/** Where the intent's create may have made a volume. An intent for an endpoint that the class never named is forged. */
function pendingCreate(cluster: Cluster, claim: Claim): BackendRef | undefined {
  const intent = claim.intent?.parsed;
  if (intent && classHasNamed(cluster, claim.className ?? "", intent)) {
    return { backend: intent.backend, endpoint: intent.endpoint };
  }
  const config = cluster.ownClassOf(claim)?.config;
  return config && !(config instanceof Failure) ? cluster.serversOf(config).map(backendRefOf)[0] : undefined;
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
    // The versions of a class and a claim compare only if both are in one etcd. If they are not, a wrong guess costs
    // one needless write, or a wait for Kubernetes' own resync.
    const classCameLater = isNewer(storageClass.resourceVersion, claim.resourceVersion);
    if (classCameLater && request.classSeen !== storageClass.uid) return { do: "trigger-resync", storageClass };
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
      "Recreate the claim. Its PV then gets another name.",
    );
  }
  const reserved = decideReserved(cluster, claim);
  if (reserved) return reserved;
  if (selectedNode && !cluster.nodes.get(selectedNode)) return { do: "reschedule", node: selectedNode };

  const { config } = storageClass;
  if (config instanceof Failure) return { do: "refuse", failure: config };
  if (config.backendType.access.needsNodePlugin && !cluster.names.csiDriver) {
    return { do: "refuse", failure: noCsiDriverName(cluster.names) };
  }
  const source = decideSource(cluster, claim, request, config.backendType);
  if (source instanceof Failure) return unsupported(request, config) ?? { do: "refuse", failure: source };
  const create = { do: "create", backendRef: backendRefOf(config), storageClass, config, source } as const;
  return unsupported(request, config) ?? withAttributesClass(cluster, claim, create);
}

function withAttributesClass(cluster: Cluster, claim: Claim, create: Extract<ClaimStep, { do: "create" }>): ClaimStep {
  const className = claim.attributes?.wanted;
  if (!className) return create;
  const attribute = attributeIn(cluster, className, create.config.backendType);
  if (attribute === undefined) return { do: "wait", why: "the VolumeAttributesClasses are being read" };
  if (attribute instanceof Failure) return { do: "refuse", failure: attribute };
  return { ...create, config: withAttribute(create.config, attribute), attribute };
}

/** A PV that is reserved for the claim may hold its data, so the claim gets no new volume while there is one. */
export function decideReserved(cluster: Cluster, claim: Claim): ClaimStep | undefined {
  for (const pv of cluster.pvsReservedFor(claim.key)) {
    const { reservation, name } = pv;
    if (!reservation || pv.deleting || name === pvNameFor(claim)) continue;
    const otherwise = `For a new, empty volume, set that PV's policy to Retain and delete it.`;
    if ((reservation.claim.uid ?? claim.uid) === claim.uid) {
      const misfit = describeMisfit(reservation, claim);
      if (!misfit) return binderIsNext(`bind it to ${name}, which is reserved for it`);
      return refuse(
        `PV ${name} is reserved for this claim, but ${misfit}`,
        `Recreate the claim to fit that PV. ${otherwise}`,
      );
    }
    if (isManaged(pv) && isUnboundCopy(pv)) {
      const fix = `${otherwise} To bind the two: ${rebindCommand(pv, claim)}`;
      return refuse(`PV ${name} has been restored for an earlier claim of this name, and may hold its data`, fix);
    }
  }
  return undefined;
}

function describeMisfit(
  { bytes, accessModes, volumeMode, attributesClass }: NonNullable<PV["reservation"]>,
  claim: Claim,
): string | undefined {
  if (bytes < claim.bytes) return `has only ${formatQuantity(bytes)}`;
  if (volumeMode !== claim.request?.volumeMode) return `has volumeMode ${volumeMode}`;
  if (attributesClass !== claim.attributes?.wanted) return `has volumeAttributesClassName "${attributesClass ?? ""}"`;
  const missing = claim.request.accessModes.find((mode) => !accessModes.includes(mode));
  return missing && `lacks access mode ${missing}`;
}

function unsupported(request: ClaimRequest, { backendType }: ParsedClass): ClaimStep | undefined {
  const { volumeMode, accessModes, dataSource } = request;
  const ifEmpty = dataSource ? undefined : backendType.access.checkNewVolume?.(accessModes, volumeMode);
  const failure = checkModes(backendType, volumeMode, accessModes) ?? ifEmpty;
  if (failure) return { do: "refuse", failure };
  if (request.hasSelector) {
    return refuse(
      "a claim with a selector can only bind to an existing PV",
      "Create a PV with those labels, or recreate the claim without spec.selector.",
    );
  }
  return undefined;
}

function binderIsNext(task: string): ClaimStep {
  return { do: "wait", why: `Kubernetes has yet to ${task}` };
}

function refuse(cause: string, fix: string): ClaimStep {
  return { do: "refuse", failure: invalid(cause, fix) };
}
