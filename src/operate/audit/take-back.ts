// A PV for a volume that has none. Its owner tag does not matter, since a new cluster has a new one.
import type { V1PersistentVolume, V1PersistentVolumeClaim } from "@kubernetes/client-node";
import { ANY_FS_TYPE } from "../../access/modes.ts";
import { describeLeftOut, withFsType } from "../../access/mount-options.ts";
import { accessModesOf } from "../../backends/backend-type.ts";
import { Failure, invalid } from "../../base/failure.ts";
import { addressOf, backendRefOf, type BackendRef } from "../../cluster/endpoints.ts";
import { CLAIMS, named } from "../../kube/resources.ts";
import type { Claim } from "../../records/claim.ts";
import { buildPV } from "../../records/new-pv.ts";
import { importedPVName } from "../../records/pv.ts";
import type { StorageClass } from "../../records/storage-class.ts";
import { listAll, type ClusterView } from "../../cluster/view.ts";
import { isSnapshot } from "../import/plan.ts";
import { isFailure } from "../../cluster/findings.ts";
import { lookFor, notSeen, requireWholeView } from "./inventory.ts";
import { readStandings } from "./ownership.ts";
import { judgeVolume } from "./wording.ts";

export interface TakeBack {
  id: string;
  /** `namespace/name` */
  claim?: string;
  className?: string;
  volumeMode?: string;
}

export async function takeBack(
  view: ClusterView,
  wanted: TakeBack,
): Promise<{ pv: V1PersistentVolume; warning?: string }> {
  requireWholeView(view);
  const inventory = await lookFor(view, wanted.id);
  const found = inventory.volumes.get(wanted.id);
  if (!found) throw notSeen(wanted.id, inventory);
  const { volume } = found;
  const ownership = (await readStandings(view)).ownershipOf(volume);
  if (ownership.is === "snapshot") throw isSnapshot(volume.id);
  if (ownership.is === "referenced" || ownership.is === "in-progress") {
    throw new Failure("InUse", judgeVolume(volume, ownership).detail, { fix: "None is needed; it has or gets a PV." });
  }

  const claimKey = wanted.claim ?? ("claim" in ownership ? ownership.claim.key : undefined);
  if (!claimKey)
    throw invalid("any tenant's claim could take a PV that is reserved for none", "Add --claim NAMESPACE/CLAIM.");
  const [namespace = "", name = ""] = claimKey.split("/");
  const claim = view.claims.get(claimKey);
  const spec = claim && (await waitingSpec(view, claim));
  const storageClass = classFor(view, found.backendRef, wanted.className ?? claim?.className);
  if (wanted.className && !storageClass) {
    throw invalid(
      `${wanted.className} is not a ${found.backendRef.backend} class of ours`,
      "Check the name with stowage doctor.",
    );
  }
  const config = storageClass && !isFailure(storageClass.config) ? storageClass.config : undefined;
  const backendType = view.requireBackendType(found.backendRef.backend);
  const volumeMode = spec?.volumeMode ?? wanted.volumeMode ?? "Filesystem";
  if (accessModesOf(backendType, volumeMode).length === 0)
    throw invalid("a file volume cannot be a raw block device", "Use volume mode Filesystem.");

  const ofClass = {
    fsType: config?.backendType === backendType ? config?.fsType : backendType.defaultFsType,
    mountOptions: storageClass?.mountOptions,
  };
  // A disk may have been a clone, a restore or an import, and then it need not have its class's type.
  const isProbed = backendType.access.isHotPlugged && volumeMode !== "Block";
  const { leftOut, ...fileSystem } = isProbed ? withFsType(ofClass, ANY_FS_TYPE) : { ...ofClass, leftOut: [] };
  const pv = buildPV(view.names, view.namespace, volume, {
    ...found.backendRef,
    name: claim?.volumeName ?? importedPVName(volume.id),
    claim: { namespace, name, uid: claim?.volumeName && claim.uid },
    className: claim ? claim.className : storageClass?.name,
    accessModes:
      spec?.accessModes ??
      (!backendType.access.isSharedFileSystem ? ["ReadWriteOnce"] : ["ReadWriteMany", "ReadWriteOnce", "ReadOnlyMany"]),
    volumeMode,
    policy: "Retain",
    ...fileSystem,
    topologies: storageClass?.topologies,
    affinity: await view.affinityOf(found.backend, volume),
    provenance: { acceptedBy: view.ownerTag, address: addressOf(view, found.backendRef.endpoint) },
  });
  const isOthers = ["unknown", "copy", "other-deployment"].includes(ownership.is);
  const warnings = [
    isOthers && "This deployment did not make the volume. Be sure that nothing else uses it.",
    leftOut.length > 0 && `Check the mount options: ${describeLeftOut(leftOut)}.`,
  ];
  return { pv, warning: warnings.filter(Boolean).join("\n") || undefined };
}

/** What an existing claim asks for, unless it has a PV already. */
async function waitingSpec(
  view: ClusterView,
  { key, namespace, name, volumeName }: Claim,
): Promise<V1PersistentVolumeClaim["spec"]> {
  if (volumeName && view.pvs.get(volumeName)) {
    throw invalid(
      `claim ${key} already has PV ${volumeName}`,
      "Name a claim that does not exist yet, and create it after the PV.",
    );
  }
  const [claim] = await listAll<V1PersistentVolumeClaim>(view.client, { resource: CLAIMS, namespace }, named(name));
  return claim?.spec;
}

/** The class gives the file system type, so a choice between several is not guessed. */
function classFor(view: ClusterView, backendRef: BackendRef, className: string | undefined): StorageClass | undefined {
  const candidates = view.usableClasses.filter(({ config }) => backendRefOf(config).backend === backendRef.backend);
  const here = candidates.filter(({ config }) => backendRefOf(config).endpoint === backendRef.endpoint);
  if (className) return candidates.find(({ name }) => name === className);
  if (here.length <= 1) return here[0];
  throw invalid(
    "several classes name this back end",
    `Add --class with one of: ${here.map(({ name }) => name).join(", ")}.`,
  );
}
