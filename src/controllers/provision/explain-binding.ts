// Whether Kubernetes will ever bind a claim to the PV that it names.
import type { V1PersistentVolume, V1PersistentVolumeClaim } from "@kubernetes/client-node";
import { formatQuantity } from "../../base/quantity.ts";
import { rebindCommand } from "../../cluster/ownership.ts";
import { keyOf } from "../../kube/objects.ts";
import { CLAIMS, named, PVS } from "../../kube/resources.ts";
import type { Claim } from "../../records/claim.ts";
import { bytesOf, type PV } from "../../records/pv.ts";
import { classNameOf } from "../../records/storage-class.ts";
import { listAll, type ClusterView } from "../../cluster/view.ts";
import { problem, type Verdict } from "../../cluster/findings.ts";

export async function whyNeverBound({ client }: ClusterView, claim: Claim, pv: PV): Promise<Verdict | undefined> {
  const [[wanted], volume] = await Promise.all([
    listAll<V1PersistentVolumeClaim>(client, { resource: CLAIMS, namespace: claim.namespace }, named(claim.name)),
    client.get<V1PersistentVolume>({ resource: PVS, name: pv.name }),
  ]);
  if (!wanted?.spec || !volume?.spec) return undefined;
  const never = (cause: string, fix: string): Verdict =>
    problem(`it will never bind, since PV ${pv.name} ${cause}`, fix);
  const { claimRef, accessModes = [], volumeMode, volumeAttributesClassName: attributesClass } = volume.spec;
  if (claimRef?.uid === claim.uid) return undefined;
  if (pv.deleting) return never("is being deleted", "Recreate the claim without volumeName, for a new, empty volume.");

  const other = claimRef?.name && keyOf({ namespace: claimRef.namespace, name: claimRef.name });
  if (volume.status?.phase === "Bound") {
    return never(`is bound to claim ${other}`, "Use that claim. Or recreate this one without volumeName.");
  }
  const missingMode = wanted.spec.accessModes?.find((mode) => !accessModes.includes(mode));
  const misfits = [
    bytesOf(volume) < claim.bytes && `only ${formatQuantity(bytesOf(volume))}`,
    missingMode && `access modes ${accessModes.join(" and ")}`,
    volumeMode !== wanted.spec.volumeMode && `volumeMode ${volumeMode}`,
    (classNameOf(volume) ?? "") !== (claim.className ?? "") && `storageClassName "${classNameOf(volume) ?? ""}"`,
    attributesClass !== claim.attributes?.wanted && `volumeAttributesClassName "${attributesClass ?? ""}"`,
  ].filter(Boolean);
  if (misfits.length > 0)
    return never(`has ${misfits.join(" and ")}`, "Recreate the claim so that it asks for what the PV has.");
  if (!other || (other === claim.key && !claimRef.uid)) return undefined;
  return never(
    `is ${volume.status?.phase} and still names ${other === claim.key ? "an earlier claim of this name" : `claim ${other}`}`,
    `If this claim is to have its data: ${rebindCommand(pv, claim)}`,
  );
}
