import type { V1PersistentVolumeClaim, V1Pod } from "@kubernetes/client-node";
import * as z from "zod/mini";
import type { BackendType } from "../backends/backend-type.ts";
import { parseJson } from "../base/json.ts";
import { formatQuantity, parseQuantity } from "../base/quantity.ts";
import { clean } from "../base/text.ts";
import type { Names } from "../config/names.ts";
import { identityOf, keyOf, timeOf, type Edit, type Stored, type Wire } from "../kube/objects.ts";
import { CLAIMS, SNAPSHOTS, type Resource } from "../kube/resources.ts";
import { readClaimAttributes, type ClaimAttributes } from "./attributes.ts";
import { savedMetadataOf } from "./kept.ts";
import { CLONE_SOURCE_FINALIZER, FORMAT, intentKey, KEYS, KUBERNETES_KEYS } from "./keys.ts";
import type { Reader } from "./reader.ts";
import { classNameOf } from "./storage-class.ts";

const Intent = z.object({
  format: z.literal(FORMAT),
  attempt: z.int(),
  backend: z.string(),
  /** A key into the endpoint allowlist. Tenants can edit their claims, so an intent names no address, Secret or volume. */
  endpoint: z.string(),
  /** Epoch milliseconds on the back end's clock. */
  deadline: z.number(),
  gid: z.optional(z.int()),
  /** The back end's own note of the attempt, such as a task's id. */
  token: z.optional(z.string()),
});

/** The record, made before a create is sent, that a volume may come to exist for this claim. */
export type Intent = z.infer<typeof Intent>;

/** What a claim asks for. Only a claim that may yet need a volume keeps it. */
export interface ClaimRequest {
  createdAt: number;
  accessModes: readonly string[];
  volumeMode: string;
  hasSelector: boolean;
  dataSource?: { group: string; kind: string; name: string; namespace?: string };
  selectedNode?: string;
  classSeen?: string;
  /** Those that a back end reads. */
  annotations: Readonly<Record<string, string>>;
}

export interface Claim extends Stored {
  namespace: string;
  deleting: boolean;
  phase: string;
  className?: string;
  volumeName?: string;
  /** The PV controller has found no existing PV for it, and has asked for our name. */
  assigned: boolean;
  bytes: number;
  capacity: number;
  /** The largest request that an expansion has acted on. An API server before 1.32 may not keep it. */
  allocated?: number;
  request?: ClaimRequest;
  /** Present when the claim has our finalizer or our annotation; `parsed` is absent if that was tampered with. */
  intent?: { text: string; parsed?: Intent };
  /** It is kept from going while a clone of it is made. */
  isCloneSource: boolean;
  lastFailure?: string;
  resizing?: { type: ResizeCondition; message: string };
  /** Kubelet has given up on its side of an expansion, and waits to be told to try again. */
  isNodeResizeInfeasible: boolean;
  /** The size to which the operator says that the node's side has been grown. */
  grownTo?: string;
  attributes?: ClaimAttributes;
  /** The labels and annotations that it would get again if it were undeleted. */
  savedMetadata?: string;
}

export type ResizeCondition = "Resizing" | "FileSystemResizePending";
const RESIZE_CONDITIONS: readonly ResizeCondition[] = ["Resizing", "FileSystemResizePending"];
const RESIZE_STATUSES: Record<ResizeCondition, string> = {
  Resizing: "ControllerResizeInProgress",
  FileSystemResizePending: "NodeResizePending",
};

export function readClaim(raw: Wire<V1PersistentVolumeClaim>, { names, backendTypes }: Reader): Claim {
  const { metadata, spec = {}, status = {} } = raw;
  const annotations = metadata.annotations ?? {};
  const { key, name, uid, resourceVersion } = identityOf(raw);
  const text = annotations[intentKey(names)] ?? (metadata.finalizers?.includes(intentKey(names)) ? "" : undefined);
  const resizing = status.conditions?.find(({ type }) => RESIZE_CONDITIONS.some((known) => known === type));
  return {
    key,
    name,
    namespace: metadata.namespace ?? "",
    uid,
    resourceVersion,
    deleting: metadata.deletionTimestamp !== undefined,
    phase: status.phase ?? "Pending",
    className: classNameOf(raw) || undefined,
    volumeName: spec.volumeName || undefined,
    assigned: [KUBERNETES_KEYS.provisioner, KUBERNETES_KEYS.betaProvisioner].some(
      (annotation) => annotations[annotation] === names.provisioner,
    ),
    bytes: parseQuantity(spec.resources?.requests?.storage ?? "") ?? 0,
    capacity: parseQuantity(status.capacity?.storage ?? "") ?? 0,
    allocated: parseQuantity(status.allocatedResources?.storage ?? ""),
    request: spec.volumeName && text === undefined ? undefined : readRequest(raw, backendTypes),
    intent: text === undefined ? undefined : { text, parsed: parseJson(Intent, text) },
    isCloneSource: metadata.finalizers?.includes(CLONE_SOURCE_FINALIZER) ?? false,
    lastFailure: annotations[KEYS.lastFailure],
    resizing: resizing && { type: resizing.type as ResizeCondition, message: resizing.message ?? "" },
    isNodeResizeInfeasible: status.allocatedResourceStatuses?.storage === "NodeResizeInfeasible",
    grownTo: annotations[KEYS.grownTo] && clean(annotations[KEYS.grownTo] ?? ""),
    attributes: readClaimAttributes(raw),
    savedMetadata: savedMetadataOf(raw),
  };
}

function readRequest(
  { metadata, spec = {} }: Wire<V1PersistentVolumeClaim>,
  types: readonly BackendType[],
): ClaimRequest {
  const isRead = ([key]: [string, string]): boolean => types.some((type) => type.claimAnnotations?.includes(key));
  const source = spec.dataSourceRef ?? spec.dataSource;
  const { matchLabels = {}, matchExpressions = [] } = spec.selector ?? {};
  return {
    createdAt: timeOf(metadata.creationTimestamp),
    accessModes: spec.accessModes ?? [],
    volumeMode: spec.volumeMode ?? "Filesystem",
    hasSelector: Object.keys(matchLabels).length + matchExpressions.length > 0,
    dataSource: source && {
      group: source.apiGroup ?? "",
      kind: source.kind,
      name: source.name,
      namespace: spec.dataSourceRef?.namespace,
    },
    selectedNode: metadata.annotations?.[KUBERNETES_KEYS.selectedNode],
    classSeen: metadata.annotations?.[KEYS.classSeen],
    annotations: Object.fromEntries(Object.entries(metadata.annotations ?? {}).filter(isRead)),
  };
}

/** Names a claim's source, if that is a claim or a VolumeSnapshot, as `sourceKey` does. */
export function sourceKeyOf({ namespace, request }: Claim): string | undefined {
  const { group, kind, name = "" } = request?.dataSource ?? {};
  const resource = [CLAIMS, SNAPSHOTS].find((one) => one.group === group && one.kind === kind);
  return resource && sourceKey(resource, keyOf({ namespace, name }));
}

export function sourceKey({ plural }: Resource, key: string): string {
  return `${plural}/${key}`;
}

export function pvNameFor({ uid }: { uid: string }): string {
  return `pvc-${uid}`;
}

/** Whether the claim has no more use for a volume made for it: it is going, or has been bound to another PV. */
export function isUnwanted(claim: Claim): boolean {
  return claim.volumeName !== pvNameFor(claim) && (claim.deleting || claim.volumeName !== undefined);
}

export function intentText(intent: Omit<Intent, "format">): string {
  return JSON.stringify({ format: FORMAT, ...intent });
}

export function recordIntent(names: Names, text: string): Edit {
  return { addFinalizer: intentKey(names), annotations: { [intentKey(names)]: text } };
}

/** A claim that is still waiting keeps its last failure. */
export function clearIntent(names: Names, claim: Claim): Edit {
  const annotations = { [intentKey(names)]: null, ...(claim.volumeName && { [KEYS.lastFailure]: null }) };
  return { removeFinalizers: [intentKey(names)], annotations };
}

/** Sets the resize conditions that hold, and removes the others. */
function resizeConditions(claim: Claim, holding: readonly { type: string; message: string }[]): object[] {
  // An older API server stores a delete directive as a condition if there is no list to delete from.
  const hasList = claim.resizing !== undefined || claim.isNodeResizeInfeasible;
  const known = hasList ? [...RESIZE_CONDITIONS, "ControllerResizeError", "NodeResizeError"] : [];
  const outdated = known.filter((type) => !holding.some((condition) => condition.type === type));
  return [
    ...outdated.map((type) => ({ type, $patch: "delete" })),
    ...holding.map((condition) => ({ ...condition, status: "True", lastTransitionTime: new Date().toISOString() })),
  ];
}

/** An expansion is infeasible if it will fail again until someone changes something. It is retried all the same. */
export function resizeFailure(claim: Claim, message: string, isInfeasible: boolean): Edit {
  const holding = ["Resizing", "ControllerResizeError"].map((type) => ({ type, message }));
  const storage = isInfeasible ? "ControllerResizeInfeasible" : RESIZE_STATUSES.Resizing;
  return { status: { conditions: resizeConditions(claim, holding), allocatedResourceStatuses: { storage } } };
}

/**
 * Moves an expansion to its next stage; with no condition it is over. Quota charges the allocation, so that a request
 * that is lowered meanwhile gains nothing, and kubelet then grows a file system only at `NodeResizePending`.
 * `volumeBytes` is the volume's size, once the back end has finished.
 */
export function resizeStage(claim: Claim, condition: Claim["resizing"], volumeBytes = Infinity): Edit {
  const allocated = Math.min(Math.max(claim.allocated ?? 0, claim.bytes), volumeBytes);
  return {
    status: {
      conditions: resizeConditions(claim, condition ? [condition] : []),
      allocatedResources: { storage: formatQuantity(allocated) },
      allocatedResourceStatuses: condition ? { storage: RESIZE_STATUSES[condition.type] } : null,
      capacity: condition ? undefined : { storage: formatQuantity(volumeBytes) },
    },
  };
}

/** The claims that a pod has mounted or is about to. One that has ended has none. */
export function claimsInUse({ metadata, spec, status }: Wire<V1Pod>): string[] {
  if (status?.phase === "Succeeded" || status?.phase === "Failed") return [];
  return (spec?.volumes ?? []).flatMap(({ name, persistentVolumeClaim, ephemeral }) =>
    ephemeral ? `${metadata.name}-${name}` : (persistentVolumeClaim?.claimName ?? []),
  );
}
