import type { V1VolumeAttachment } from "@kubernetes/client-node";
import * as z from "zod/mini";
import type { PublishContext } from "../backends/backend.ts";
import type { Failure } from "../base/failure.ts";
import { parseJson } from "../base/json.ts";
import { identityOf, type Edit, type Stored, type Wire } from "../kube/objects.ts";
import { ATTACHMENT_FINALIZER, FORMAT, KEYS, KUBERNETES_KEYS } from "./keys.ts";
import { attacherFinalizer, isLegacyAttacherFinalizer } from "./legacy.ts";

/** gRPC's code. Kubelet fails a pod whose attachment has it, so that the pod is replaced on another node. */
const RESOURCE_EXHAUSTED = 8;

export const RECORD_FIELDS = {
  backend: z.string(),
  endpoint: z.string(),
  volumeId: z.string(),
  location: z.optional(z.string()),
  machineId: z.string(),
  machineHandle: z.optional(z.string()),
};
const AttachmentRecord = z.object({ format: z.literal(FORMAT), ...RECORD_FIELDS });

/** All that a detach needs, so that it works after the Node and the PV are gone. */
export type AttachmentRecord = Omit<z.infer<typeof AttachmentRecord>, "format">;

export interface Attachment extends Stored {
  attacher: string;
  nodeName: string;
  volumeName?: string;
  deleting: boolean;
  attached: boolean;
  /** Ours, and the legacy driver's. */
  finalizers: readonly string[];
  record?: AttachmentRecord;
  /** The node id that the legacy driver's attacher noted. */
  legacyMachineId?: string;
  /** The attach error, or the detach error once it is being deleted. */
  lastFailure?: string;
}

export function readAttachment(raw: Wire<V1VolumeAttachment>): Attachment {
  const { metadata, spec, status } = raw;
  const deleting = metadata.deletionTimestamp !== undefined;
  return {
    ...identityOf(raw),
    attacher: spec.attacher,
    nodeName: spec.nodeName,
    volumeName: spec.source.persistentVolumeName,
    deleting,
    attached: status?.attached ?? false,
    finalizers: (metadata.finalizers ?? []).filter(
      (one) => one === ATTACHMENT_FINALIZER || isLegacyAttacherFinalizer(one),
    ),
    record: parseJson(AttachmentRecord, metadata.annotations?.[KEYS.attachment]),
    legacyMachineId: metadata.annotations?.[KUBERNETES_KEYS.nodeId]?.toLowerCase(),
    lastFailure: (deleting ? status?.detachError : status?.attachError)?.message,
  };
}

/** Leaves out whatever else the object holds, so that nothing is stored by accident. */
export function recordFields(record: AttachmentRecord): AttachmentRecord {
  const { backend, endpoint, volumeId, location, machineId, machineHandle } = record;
  return { backend, endpoint, volumeId, location, machineId, machineHandle };
}

/**
 * Under a replaced driver's name, the attachment gets csi-attacher's finalizer too. That one can then detach it after
 * a hand-back, even if it has been deleted meanwhile and so can be given no new finalizer.
 */
export function recordAttachment(record: AttachmentRecord, replacedDriver?: string): Edit {
  const text = JSON.stringify({ format: FORMAT, ...recordFields(record) });
  const finalizers = [ATTACHMENT_FINALIZER, ...(replacedDriver ? [attacherFinalizer(replacedDriver)] : [])];
  return { finalizers, annotations: { [KEYS.attachment]: text } };
}

/** Kubelet then mounts nothing more from this attachment, and Stowage attaches the disk again. */
export function markDetached(): Edit {
  return { status: { attached: false, attachmentMetadata: null } };
}

/** Kubelet hands the metadata to the node service as the publish context. */
export function markAttached(attachmentMetadata: PublishContext): Edit {
  return { status: { attached: true, attachError: null, attachmentMetadata } };
}

export function markFailed({ deleting }: Attachment, { code, explanation: message }: Failure): Edit {
  // The API server refuses a longer message. The end is kept, since that is where the fix is.
  const fitted = Buffer.byteLength(message) > 1024 ? `…${Buffer.from(message).subarray(-1000).toString()}` : message;
  // An API server that does not know the field drops it.
  const errorCode = code === "NodeFull" ? RESOURCE_EXHAUSTED : null;
  const error = { time: new Date().toISOString(), message: fitted, errorCode };
  return { unconditional: true, status: { [deleting ? "detachError" : "attachError"]: error } };
}
