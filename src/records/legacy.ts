// What the provisioners that Stowage replaces wrote on their objects.
import type { V1Endpoints, V1PersistentVolume } from "@kubernetes/client-node";
import * as z from "zod/mini";
import type { SecretName } from "../backends/backend-type.ts";
import { parseJson } from "../base/json.ts";
import { isUuid } from "../base/text.ts";
import type { Lock } from "../kube/liveness.ts";
import { identityOf, timeOf, type Stored, type Wire } from "../kube/objects.ts";

export interface LegacyRecord {
  origin: "glusterblock" | "glusterfs" | "ovirt-flex" | "ovirt-csi";
  backend: string;
  id: string;
  /** The name that the volume must have; absent when the PV does not say. */
  name?: string;
  /** The class parameters that the PV recorded. They are used only if a class of ours has named the same pair. */
  parameters?: Record<string, string>;
  /** Its CHAP Secret, in the claim's namespace. */
  chapSecret?: SecretName;
}

export const LEGACY_PROVISIONER_FINALIZER = "external-provisioner.volume.kubernetes.io/finalizer";
const FLEX_DISK_ID = "ovirt.external-storage.incubator.kubernetes.io/VolumeID";
const BLOCKSTRING_FIELDS: Record<string, string> = {
  url: "resturl",
  user: "restuser",
  secret: "restsecretname",
  secretnamespace: "restsecretnamespace",
};

export function isLegacyAttacherFinalizer(finalizer: string): boolean {
  return finalizer.startsWith("external-attacher/");
}

export function readLegacyRecord({ metadata, spec = {} }: Wire<V1PersistentVolume>): LegacyRecord | undefined {
  const annotations = metadata.annotations ?? {};
  if (spec.iscsi) return readGlusterblock(annotations);
  if (spec.glusterfs) {
    const name = spec.glusterfs.path;
    const id = annotations["gluster.kubernetes.io/heketi-volume-id"] ?? /^vol_([\da-f]{32})$/.exec(name)?.[1];
    return id ? { origin: "glusterfs", backend: "heketi-file", id, name } : undefined;
  }
  const flexId = annotations[FLEX_DISK_ID];
  if (spec.flexVolume && flexId)
    return { origin: "ovirt-flex", backend: "ovirt", id: flexId.toLowerCase(), name: metadata.name };
  if (spec.csi && isUuid(spec.csi.volumeHandle)) {
    return { origin: "ovirt-csi", backend: "ovirt", id: spec.csi.volumeHandle.toLowerCase(), name: metadata.name };
  }
  return undefined;
}

function readGlusterblock(annotations: Record<string, string>): LegacyRecord | undefined {
  const { glusterBlockShare: name, Blockstring: blockstring, AccessKey: secret, AccessKeyNs: namespace } = annotations;
  const id = annotations["gluster.org/volume-id"] || /^blockvol_([\da-f]{32})$/.exec(name ?? "")?.[1];
  if (!id) return undefined;
  const fields = (blockstring ?? "").split(",").flatMap((field) => {
    const [, key = "", value = ""] = /^\s*(\w+):(.*)$/s.exec(field) ?? [];
    return Object.hasOwn(BLOCKSTRING_FIELDS, key) ? [[BLOCKSTRING_FIELDS[key], value]] : [];
  });
  return {
    origin: "glusterblock",
    backend: "heketi-block",
    id,
    name: name || undefined,
    parameters: Object.fromEntries(fields),
    chapSecret: secret && namespace && /^glusterblk-.+-secret$/.test(secret) ? { namespace, name: secret } : undefined,
  };
}

const LeaderAnnotation = z.object({
  holderIdentity: z.string(),
  leaseDurationSeconds: z.number(),
  renewTime: z.string(),
});

export type LegacyLock = Stored & Lock;

/** An Endpoints object with no leader annotation reads as a lock that nobody holds. */
export function readLegacyLock(raw: Wire<V1Endpoints>): LegacyLock {
  const leader = parseJson(LeaderAnnotation, raw.metadata.annotations?.["control-plane.alpha.kubernetes.io/leader"]);
  return {
    ...identityOf(raw),
    holder: leader?.holderIdentity ?? "",
    renewedAt: timeOf(leader?.renewTime) || 0,
    durationMs: (leader?.leaseDurationSeconds ?? 0) * 1000,
  };
}
