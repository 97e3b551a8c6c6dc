// What each old PV needs, and the PV that would replace it.
import type { V1PersistentVolumeClaim } from "@kubernetes/client-node";
import { checkMountable } from "../../access/file-systems.ts";
import { Failure } from "../../base/failure.ts";
import { hashOfName, requireCsiDriver } from "../../config/names.ts";
import { targetOf } from "../../kube/objects.ts";
import { CLAIMS } from "../../kube/resources.ts";
import type { Journal } from "../../records/journal.ts";
import { KEYS, KUBERNETES_KEYS } from "../../records/keys.ts";
import { hasId, type LegacyRecord } from "../../records/legacy.ts";
import { buildReplacement, type MigratingPV } from "../../records/migration.ts";
import { isSameVolume } from "../../records/pv.ts";
import type { ClusterView } from "../../cluster/view.ts";

/** The first minor version without the in-tree GlusterFS plugin. */
const GLUSTERFS_REMOVED_IN = 26;

export interface Need {
  code: "works" | "replace" | "will-not-mount" | "migrated" | "other-deployment";
  why: string;
}

export function needsReplacing({ code }: Need): boolean {
  return code === "replace" || code === "will-not-mount";
}

/** The namespace of the other Stowage that has run under this name. */
export function homeOfPeer({ leases, names }: ClusterView, provisioner = ""): string | undefined {
  if (provisioner === names.provisioner) return undefined;
  return [...leases.values()].find(({ labels }) => labels[KEYS.nameHash] === hashOfName(provisioner))?.namespace;
}

export function needOf(view: ClusterView, volume: MigratingPV, minorVersion: number): Need {
  const { name, origin, side, provisionedBy, manifest } = volume;
  const { provisioner, csiDriver } = view.names;
  if (side === "new") return { code: "migrated", why: `it has been migrated from ${origin}` };
  const peer = homeOfPeer(view, provisionedBy);
  if (peer) return { code: "other-deployment", why: `it belongs to ${provisionedBy} in namespace ${peer}` };
  if (manifest.spec.glusterfs) {
    return minorVersion >= GLUSTERFS_REMOVED_IN
      ? { code: "will-not-mount", why: `it will not mount, since Kubernetes 1.${minorVersion} has no GlusterFS plugin` }
      : { code: "replace", why: `it mounts now, but will not from Kubernetes 1.${GLUSTERFS_REMOVED_IN} on` };
  }
  if (manifest.spec.flexVolume) {
    return { code: "replace", why: "it mounts only on nodes that have the legacy FlexVolume driver" };
  }
  const driver = manifest.spec.csi?.driver ?? volume.legacy?.routedTo;
  if (driver && driver !== csiDriver) {
    return { code: "replace", why: `it mounts only while the legacy driver ${driver} runs` };
  }
  if (volume.details?.ours) return { code: "works", why: "it works as it is, and Stowage looks after it" };
  if (!provisionedBy) return { code: "works", why: "it works as it is; it was made by hand, so nothing deletes it" };
  const handOver = `kubectl annotate --overwrite pv ${name} ${KUBERNETES_KEYS.provisionedBy}=${provisioner}`;
  return {
    code: "replace",
    why: `it mounts, but only ${provisionedBy} would grow or delete it (to hand it over while in use: ${handOver})`,
  };
}

/** Finds the PV's volume at a trusted back end, and makes sure that it is the same one. It writes nothing. */
export async function draftJournal(view: ClusterView, volume: MigratingPV): Promise<Journal> {
  const legacy = recordOf(volume);
  const backendType = view.requireBackendType(legacy.backend ?? "");
  if (backendType.access.needsNodePlugin) requireCsiDriver(view.names);
  const found = await view.backends.locate(legacy, volume.className, view.task);
  // A hand-written CSI PV has any name, and its handle alone says which disk it mounts.
  const isNamedFreely = volume.manifest.spec.csi !== undefined && !volume.provisionedBy;
  if (!isNamedFreely && !isSameVolume(volume, legacy, found.volume)) {
    throw new Failure(
      "NotOwned",
      `volume ${legacy.id} is named ${found.volume.name}, which is not what the PV records`,
      {
        fix: "Correct the volume id in the PV's annotations, or give the volume its old name back.",
      },
    );
  }
  const replacement = buildReplacement(view, volume, { ...found, backendType });
  const { csi, mountOptions, volumeMode } = replacement.spec;
  const unmountable = csi && volumeMode !== "Block" && checkMountable(backendType.access, csi.fsType, mountOptions);
  if (unmountable) throw unmountable;
  // Nothing is under way yet, so a PV that goes missing now is not to be made again.
  return { volumeId: legacy.id, goal: "new", finished: true, old: volume.manifest, new: replacement };
}

function recordOf({ legacy }: MigratingPV): LegacyRecord {
  if (hasId(legacy)) return legacy;
  const fix =
    legacy?.missingIdFix ??
    "Find the disk with stowage audit --all, and give it a new PV and claim with stowage import.";
  throw new Failure("NotOwned", "the PV does not record its volume's id", { fix });
}

export async function claimText({ client }: ClusterView, { claim }: MigratingPV): Promise<string | undefined> {
  const raw = claim && (await client.get<V1PersistentVolumeClaim>(targetOf(CLAIMS, claim)));
  return raw && JSON.stringify({ ...raw, metadata: { ...raw.metadata, managedFields: undefined } }, undefined, 2);
}
