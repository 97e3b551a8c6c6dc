// What the provisioners that Stowage replaces wrote on their objects.
import type { V1Endpoints, V1PersistentVolume } from "@kubernetes/client-node";
import * as z from "zod/mini";
import type { BackendType, LegacyVolume } from "../backends/backend-type.ts";
import { parseJson } from "../base/json.ts";
import type { Lock } from "../kube/liveness.ts";
import { identityOf, timeOf, type Stored, type Wire } from "../kube/objects.ts";

/** `backend` is absent when only a CSI handle is known, which any back end with disks could have issued. */
export type LegacyPV = Partial<LegacyVolume> & { backend?: string };
export type LegacyRecord = LegacyPV & { id: string };

export const LEGACY_PROVISIONER_FINALIZER = "external-provisioner.volume.kubernetes.io/finalizer";

export function isLegacyAttacherFinalizer(finalizer: string): boolean {
  return finalizer.startsWith("external-attacher/");
}

/** A driver's name as its sidecars write it into the names of Leases and finalizers. */
function sidecarName(driver: string): string {
  return driver.replace(/[^a-zA-Z0-9-]/g, "-");
}

/** csi-attacher detaches only an attachment that has this finalizer. */
export function attacherFinalizer(driver: string): string {
  return `external-attacher/${sidecarName(driver)}`;
}

/** The Leases of csi-provisioner, csi-attacher, csi-resizer and csi-snapshotter. */
export function sidecarLeaseNames(driver: string): string[] {
  const prefixes = ["", "external-attacher-leader-", "external-resizer-", "external-snapshotter-leader-"];
  return prefixes.map((prefix) => prefix + sidecarName(driver));
}

export function hasId(legacy: LegacyPV | undefined): legacy is LegacyRecord {
  return legacy?.id !== undefined;
}

export function readLegacyVolume(
  { metadata, spec = {} }: Wire<V1PersistentVolume>,
  types: readonly BackendType[],
): LegacyPV | undefined {
  const pv = { name: metadata.name, annotations: metadata.annotations ?? {}, spec };
  for (const type of types) {
    const legacy = type.readLegacyPV(pv);
    if (legacy) return { ...legacy, backend: type.name };
  }
  return undefined;
}

export function isDiskId(type: BackendType, id: string): boolean {
  return type.access.isHotPlugged && type.parseId(id) !== undefined;
}

/** A CSI PV that says nothing but its handle. Provisioners name a disk after its PV. */
export function readBareHandle(
  { metadata, spec }: Wire<V1PersistentVolume>,
  id: string | undefined,
  types: readonly BackendType[],
): LegacyRecord | undefined {
  return spec?.csi && id && types.some((type) => isDiskId(type, id)) ? { id, name: metadata.name } : undefined;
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
