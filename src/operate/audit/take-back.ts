// A PV for a volume that has none. Its owner tag does not matter, since a new cluster has a new one.
import type { V1PersistentVolume } from "@kubernetes/client-node";
import { READER } from "../../access/modes.ts";
import { describeLeftOut } from "../../access/mount-options.ts";
import { accessModesOf } from "../../backends/backend-type.ts";
import { Failure, invalid } from "../../base/failure.ts";
import { backendRefOf, type BackendRef } from "../../cluster/endpoints.ts";
import { isOthers } from "../../cluster/standings.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { importedPVName } from "../../records/pv.ts";
import { buildImportedPV } from "../import/new-pv.ts";
import { isSnapshot, specOf, type UsableClass } from "../import/plan.ts";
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
  const claim = view.claims.get(claimKey);
  if (claim?.volumeName && view.pvs.get(claim.volumeName)) {
    throw invalid(
      `claim ${claimKey} already has PV ${claim.volumeName}`,
      "Name a claim that does not exist yet, and create it after the PV.",
    );
  }
  const spec = await specOf(view, claim);
  const storageClass = classFor(view, found.backendRef, wanted.className ?? claim?.className);
  if (wanted.className && !storageClass) {
    throw invalid(
      `${wanted.className} is not a ${found.backendRef.backend} class of ours`,
      "Check the name with stowage doctor.",
    );
  }
  const backendType = view.requireBackendType(found.backendRef.backend);
  const volumeMode = spec?.volumeMode ?? wanted.volumeMode ?? "Filesystem";
  const served = accessModesOf(backendType, volumeMode);
  if (served.length === 0) throw invalid("a file volume cannot be a raw block device", "Use volume mode Filesystem.");

  const usual = backendType.access.isSharedFileSystem ? ["ReadWriteMany", "ReadWriteOnce", READER] : ["ReadWriteOnce"];
  const name = claim?.volumeName ?? importedPVName(volume.id);
  const terms = { name, claimKey, storageClass, volumeMode, accessModes: spec?.accessModes ?? usual };
  const { pv, leftOut, misfit } = await buildImportedPV(view, found, terms);
  const warnings = [
    isOthers(ownership) && "This deployment did not make the volume. Be sure that nothing else uses it.",
    misfit && `The PV follows the volume, and not its class: ${misfit.message}.`,
    leftOut.length > 0 && `Check the mount options: ${describeLeftOut(leftOut)}.`,
  ];
  return { pv, warning: warnings.filter(Boolean).join("\n") || undefined };
}

/** The class gives the file system type, so a choice between several is not guessed. */
function classFor(view: ClusterView, backendRef: BackendRef, className: string | undefined): UsableClass | undefined {
  const candidates = view.usableClasses.filter(({ config }) => backendRefOf(config).backend === backendRef.backend);
  const here = candidates.filter(({ config }) => backendRefOf(config).endpoint === backendRef.endpoint);
  if (className) return candidates.find(({ name }) => name === className);
  if (here.length <= 1) return here[0];
  throw invalid(
    "several classes name this back end",
    `Add --class with one of: ${here.map(({ name }) => name).join(", ")}.`,
  );
}
