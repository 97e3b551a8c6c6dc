import type { V1PersistentVolume } from "@kubernetes/client-node";
import * as z from "zod/mini";
import type { AccessMethod, UnsafeSharing } from "../access/access.ts";
import { checkMountable } from "../access/file-systems.ts";
import { glusterReference } from "../access/gluster.ts";
import { isShared, mayShareDisk } from "../access/modes.ts";
import { splitOptions } from "../access/mount-options.ts";
import { methodOfPV } from "../access/table.ts";
import { routedName, type BackendType, type SecretName } from "../backends/backend-type.ts";
import type { Attempt, Volume, VolumeRef } from "../backends/backend.ts";
import type { Failure } from "../base/failure.ts";
import { parseJson } from "../base/json.ts";
import { formatQuantity, parseQuantity } from "../base/quantity.ts";
import { isObjectName } from "../base/text.ts";
import { identityOf, keyOf, type Edit, type Stored, type Wire } from "../kube/objects.ts";
import { readPVAttributes, type PVAttributes } from "./attributes.ts";
import { pvNameFor, type Claim } from "./claim.ts";
import { readKeepTerms, readKept, type KeepTerms, type Kept } from "./kept.ts";
import { FORMAT, KEYS, KUBERNETES_KEYS, VOLUME_FINALIZER } from "./keys.ts";
import { readLeftDisks, type LeftDisk } from "./left-disks.ts";
import {
  hasId,
  isLegacyAttacherFinalizer,
  LEGACY_PROVISIONER_FINALIZER,
  readBareHandle,
  readLegacyVolume,
  type LegacyPV,
  type LegacyRecord,
} from "./legacy.ts";
import { readMove, type Move } from "./move.ts";
import { looksCopied, readProvenance, type Provenance } from "./provenance.ts";
import type { Reader } from "./reader.ts";
import { canonicalId, referencesTo, sourceReference } from "./references.ts";
import { classNameOf } from "./storage-class.ts";

/** Which volume a PV stands for, and where it lives. */
export interface VolumeRecord extends VolumeRef {
  backend: string;
  /** A key into the endpoint allowlist. */
  endpoint: string;
  /** That endpoint in words, for people. No request goes by it. */
  address?: string;
}

const Expansion = z.object({
  format: z.literal(FORMAT),
  bytes: z.number(),
  deadline: z.number(),
  token: z.optional(z.string()),
});

const Aliases = z.array(z.string());

export interface ClaimRef {
  namespace: string;
  name: string;
  uid?: string;
}

/** What is kept of every PV in the cluster: enough to tell whether it refers to a volume or a claim of ours. */
export interface PV extends Stored {
  deleting: boolean;
  /** The back end's id for the volume, whoever recorded it. */
  volumeId?: string;
  /** The reference that a node would connect to. */
  source?: string;
  references: readonly string[];
  /**
   * Present if it names a claim, unless it was made for that claim and is bound. Being bound is not enough: Kubernetes
   * marks the PV as Bound first, and until it has written the claim, that one still looks as if it had no volume. And
   * a copy can show as Bound to a claim that is gone.
   */
  reservation?: {
    claim: ClaimRef;
    bytes: number;
    accessModes: readonly string[];
    volumeMode: string;
    attributesClass?: string;
  };
  /** Present when our name provisioned it or our CSI driver serves it. */
  details?: PVDetails;
  /** The VMs that still have its disk, though their VolumeAttachments have gone. */
  leftDisks?: readonly LeftDisk[];
  /** Present while `stowage move` takes its claim to another PV, and until that move is finished. */
  move?: Move;
}

export interface PVDetails {
  /** It carries our name in `provisioned-by`, or Kubernetes has routed it there, which makes its deletion our job. */
  ours: boolean;
  /** Our driver serves it and no provisioner made it. It is attached and grown, and never deleted. */
  isStatic: boolean;
  phase: string;
  policy: string;
  bytes: number;
  volumeMode: string;
  className?: string;
  claim?: ClaimRef;
  /** Ours, and those that legacy drivers left for us to lift. */
  finalizers: readonly string[];
  record?: VolumeRecord;
  /** The other names of a volume that the PV knows by a path, as they were when it was adopted. */
  aliases?: readonly string[];
  provenance: Provenance;
  legacy?: LegacyRecord;
  /** What to do about a replaced driver's PV that names no volume which Stowage could serve. */
  missingIdFix?: string;
  /** The format of a PV that a later release wrote. */
  laterFormat?: string;
  chapSecret?: SecretName;
  /** How a node reaches the volume, going by the PV's source. */
  access: AccessMethod;
  /** Present when it is attached through VolumeAttachments. `servers` are those that a Gluster volume was made with. */
  csi?: { readOnly: boolean; isShared: boolean; servers?: string; fsType?: string };
  /** It is a disk with a file system and ReadWriteMany, which is attached to one node at a time all the same. */
  isExclusive?: boolean;
  /** Why the node plugin would refuse it, if it would. */
  unmountable?: Failure;
  unsafeSharing?: UnsafeSharing;
  /** An administrator's replacement for those servers. */
  servers?: string;
  gid?: number;
  /** For a disk that was made empty: the uid of its claim, and once it has been attached, of that attachment. */
  emptyFor?: string;
  /** An expansion that was begun. One that cannot be read has no target and no deadline. */
  expansion?: Attempt & { bytes: number };
  attributes: PVAttributes;
  keepTerms?: KeepTerms;
  kept?: Kept;
  /** A request to destroy its volume may have been sent. */
  isDeleteBegun?: boolean;
  lastFailure?: string;
}

export type ManagedPV = PV & { details: PVDetails };

export function isManaged(pv: PV | undefined): pv is ManagedPV {
  return pv?.details !== undefined;
}

/** The PV of a bound claim, if Stowage manages it and it names that very claim. */
export function boundPV(pvs: { get(name: string): PV | undefined }, claim: Claim): ManagedPV | undefined {
  const pv = claim.phase === "Bound" ? pvs.get(claim.volumeName ?? "") : undefined;
  return isManaged(pv) && pv.details.claim?.uid === claim.uid ? pv : undefined;
}

export function readPV(stored: Wire<V1PersistentVolume>, reader: Reader): PV {
  const { names, backendTypes } = reader;
  const legacy = readLegacyVolume(stored, backendTypes);
  const source = sourceReference(backendTypes, stored.spec ?? {}) ?? legacy?.id;
  const repointed = repointedTo(stored, source, backendTypes);
  const raw = repointed ? withoutRecord(stored) : stored;
  const { metadata, spec = {}, status } = raw;
  const { key, name, uid, resourceVersion } = identityOf(raw);
  const ids = [metadata.annotations?.[KEYS.volumeId], legacy?.id, spec.csi?.volumeHandle].flatMap((id) =>
    id ? canonicalId(backendTypes, id) : [],
  );
  const claim = claimRefOf(raw);
  const ours = isProvisionedBy(raw, reader);
  const served = names.csiDriver !== undefined && (spec.csi?.driver ?? legacy?.routedTo) === names.csiDriver;
  const unrecorded = repointed ? { ...legacy, ...repointed } : (legacy ?? readBareHandle(raw, source, backendTypes));
  const details = ours || served ? readDetails(raw, ours, unrecorded) : undefined;
  const isCopy = details !== undefined && looksCopied(uid, details.provenance);
  return {
    key,
    name,
    uid,
    resourceVersion,
    deleting: metadata.deletionTimestamp !== undefined,
    volumeId: ids[0],
    source,
    references: [
      ...new Set([...ids, source, legacy?.handle, ...(details?.aliases ?? [])].filter((one) => one !== undefined)),
    ],
    reservation:
      claim && (status?.phase !== "Bound" || name !== `pvc-${claim.uid}` || isCopy)
        ? {
            claim,
            bytes: bytesOf(raw),
            accessModes: spec.accessModes ?? [],
            volumeMode: spec.volumeMode ?? "Filesystem",
            attributesClass: spec.volumeAttributesClassName,
          }
        : undefined,
    details,
    leftDisks: served ? readLeftDisks(raw) : undefined,
    move: readMove(raw),
  };
}

/** The annotations that describe one volume, and so are untrue of a PV that mounts another. */
export const VOLUME_KEYS = [
  KEYS.format,
  KEYS.volumeId,
  KEYS.volumeAliases,
  KEYS.acceptedBy,
  KEYS.emptyFor,
  KEYS.expansion,
  KEYS.modification,
] as const;

/**
 * Backup tools restore a PV with all its annotations, and the handle of a new volume. A PV stands for the volume that
 * it mounts, so this gives that volume if the annotations record another. An iSCSI target does not tell its id.
 */
function repointedTo(
  { metadata, spec }: Wire<V1PersistentVolume>,
  source: string | undefined,
  types: readonly BackendType[],
): LegacyRecord | undefined {
  const record = readRecord(metadata.annotations ?? {});
  const type = types.find(({ name }) => name === record?.backend);
  const id = type?.parseId(spec?.csi ? canonicalId(types, spec.csi.volumeHandle) : (source ?? ""));
  if (!record || !id || id === record.id || source === glusterReference(record.name)) return undefined;
  return { backend: record.backend, id, name: undefined };
}

function withoutRecord(raw: Wire<V1PersistentVolume>): Wire<V1PersistentVolume> {
  const kept = Object.entries(raw.metadata.annotations ?? {}).filter(
    ([key]) => !VOLUME_KEYS.some((one) => one === key),
  );
  return { ...raw, metadata: { ...raw.metadata, annotations: Object.fromEntries(kept) } };
}

function isProvisionedBy({ metadata: { annotations = {} } }: Wire, { names, backendTypes }: Reader): boolean {
  const provisioner = annotations[KUBERNETES_KEYS.provisionedBy] ?? "";
  const isRouted = annotations[KUBERNETES_KEYS.migratedTo] === names.provisioner;
  return (isRouted ? routedName(backendTypes, provisioner) : provisioner) === names.provisioner;
}

export function claimRefOf({ spec }: Wire<V1PersistentVolume>): ClaimRef | undefined {
  const { namespace = "", name = "", uid } = spec?.claimRef ?? {};
  return spec?.claimRef && { namespace, name, uid };
}

export function bytesOf({ spec }: Wire<V1PersistentVolume>): number {
  return parseQuantity(spec?.capacity?.storage ?? "") ?? 0;
}

/** The options that kubelet uses. It lets the beta annotation overrule the field. */
export function mountOptionsOf({ metadata, spec }: V1PersistentVolume): string[] | undefined {
  const beta = metadata?.annotations?.[KUBERNETES_KEYS.betaMountOptions];
  return beta === undefined ? spec?.mountOptions : splitOptions(beta);
}

/** The beta annotation is removed, because it would overrule the field. */
export function setMountOptions(mountOptions: readonly string[]): Edit {
  return { annotations: { [KUBERNETES_KEYS.betaMountOptions]: null }, spec: { mountOptions } };
}

function readDetails(raw: Wire<V1PersistentVolume>, ours: boolean, legacy: LegacyPV | undefined): PVDetails {
  const { metadata, spec = {}, status } = raw;
  const annotations = metadata.annotations ?? {};
  const { csi, iscsi, accessModes = [] } = spec;
  const format = annotations[KEYS.format];
  const expansion = annotations[KEYS.expansion];
  const { name: secretName, namespace: secretNamespace } = iscsi?.secretRef ?? {};
  const volumeMode = spec.volumeMode ?? "Filesystem";
  const access = methodOfPV(spec);
  const terms = { accessModes, volumeMode, fsType: iscsi?.fsType, mountOptions: mountOptionsOf(raw) };
  return {
    ours,
    isStatic: !annotations[KUBERNETES_KEYS.provisionedBy],
    phase: status?.phase ?? "Pending",
    policy: spec.persistentVolumeReclaimPolicy ?? "Retain",
    bytes: bytesOf(raw),
    volumeMode,
    className: classNameOf(raw),
    claim: claimRefOf(raw),
    finalizers: (metadata.finalizers ?? []).filter(
      (one) => one === VOLUME_FINALIZER || one === LEGACY_PROVISIONER_FINALIZER || isLegacyAttacherFinalizer(one),
    ),
    record: readRecord(annotations),
    aliases: parseJson(Aliases, annotations[KEYS.volumeAliases]),
    provenance: readProvenance(raw),
    legacy: hasId(legacy) && (format === undefined || legacy.chapSecret) ? legacy : undefined,
    missingIdFix: hasId(legacy) ? undefined : legacy?.missingIdFix,
    laterFormat: format === String(FORMAT) ? undefined : format,
    chapSecret: secretName && secretNamespace ? { namespace: secretNamespace, name: secretName } : undefined,
    csi:
      csi || legacy?.routedTo
        ? {
            readOnly: (csi ?? legacy)?.readOnly ?? false,
            isShared: access.isSharedFileSystem ? isShared(accessModes) : mayShareDisk(accessModes, volumeMode),
            servers: csi?.volumeAttributes?.servers,
            fsType: volumeMode === "Block" ? undefined : (csi ?? legacy)?.fsType?.toLowerCase() || undefined,
          }
        : undefined,
    access,
    isExclusive: (access.isHotPlugged && accessModes[0] === "ReadWriteMany" && volumeMode !== "Block") || undefined,
    unmountable:
      (csi || legacy?.routedTo) && volumeMode !== "Block"
        ? checkMountable(access, (csi ?? legacy)?.fsType, terms.mountOptions)
        : undefined,
    unsafeSharing: ours ? access.checkSharing?.(metadata.name, terms) : undefined,
    servers: annotations[KEYS.servers],
    emptyFor: annotations[KEYS.emptyFor],
    gid: Number(annotations[KUBERNETES_KEYS.gid]) || undefined,
    expansion:
      expansion === undefined ? undefined : (parseJson(Expansion, expansion) ?? { bytes: 0, deadline: Infinity }),
    attributes: readPVAttributes(raw),
    keepTerms: readKeepTerms(annotations),
    kept: readKept(annotations),
    isDeleteBegun: KEYS.deleting in annotations,
    lastFailure: annotations[KEYS.lastFailure],
  };
}

function readRecord(annotations: Record<string, string>): VolumeRecord | undefined {
  if (annotations[KEYS.format] !== String(FORMAT)) return undefined;
  const keys = [KEYS.backend, KEYS.endpoint, KEYS.volumeId, KEYS.volumeName, KEYS.location, KEYS.address];
  const [backend, endpoint, id, name, location, address] = keys.map((key) => annotations[key]);
  return backend && endpoint && id && name && location ? { backend, endpoint, id, name, location, address } : undefined;
}

export function recordAnnotations(record: VolumeRecord): Record<string, string> {
  return {
    [KEYS.format]: String(FORMAT),
    [KEYS.backend]: record.backend,
    [KEYS.endpoint]: record.endpoint,
    [KEYS.volumeId]: record.id,
    [KEYS.volumeName]: record.name,
    [KEYS.location]: record.location,
  };
}

/** A path stops leading to a disk that is moved, so the disk's other names are recorded beside it. */
export function isPath(volumeId: string): boolean {
  return !isObjectName(volumeId);
}

export function importedPVName(volumeId: string): string {
  return `stowage-${volumeId}`;
}

export function claimKeyOf({ claim }: PVDetails): string | undefined {
  return claim && keyOf(claim);
}

export function recordExpansion(bytes: number, { deadline, token }: Attempt): Edit {
  return { annotations: { [KEYS.expansion]: JSON.stringify({ format: FORMAT, bytes, deadline, token }) } };
}

export function finishExpansion(bytes: number): Edit {
  return { annotations: { [KEYS.expansion]: null }, spec: { capacity: { storage: formatQuantity(bytes) } } };
}

/** Whether this is the volume that a node would mount for the PV. An edited copy can record one and mount another. */
export function mounts({ source }: PV, volume: Volume): boolean {
  return source !== undefined && referencesTo(volume).includes(source);
}

/** Whether the volume that an old PV's id leads to is the one that the PV describes. */
export function isSameVolume(pv: PV, legacy: LegacyRecord, found: Volume): boolean {
  if (legacy.name === undefined) return mounts(pv, found);
  // A PV that Stowage has made and handed back is named after its volume's owner.
  return found.name === legacy.name || (found.owner !== undefined && pvNameFor(found.owner) === legacy.name);
}
