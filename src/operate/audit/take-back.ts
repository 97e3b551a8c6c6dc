// A PV for a volume that has none. Its owner tag does not matter, since a new cluster has a new one.
import type { V1PersistentVolume, V1PersistentVolumeClaim } from "@kubernetes/client-node";
import { Failure, invalid } from "../../base/failure.ts";
import { siteOf, type Site } from "../../controllers/trust.ts";
import { CLAIMS, named } from "../../kube/resources.ts";
import type { Claim } from "../../records/claim.ts";
import { buildVolume } from "../../records/new-volume.ts";
import type { StorageClass } from "../../records/storage-class.ts";
import { isFailure } from "../report.ts";
import { listAll, type Survey } from "../survey.ts";
import { lookFor, notSeen, requireWholeView } from "./inventory.ts";
import { References, takenBackName } from "./standing.ts";
import { judgeVolume } from "./wording.ts";

export interface TakeBack {
  id: string;
  /** `namespace/name` */
  claim?: string;
  className?: string;
  volumeMode?: string;
}

export async function takeBack(
  survey: Survey,
  wanted: TakeBack,
): Promise<{ pv: V1PersistentVolume; warning?: string }> {
  requireWholeView(survey);
  const inventory = await lookFor(survey, wanted.id);
  const sighting = inventory.sightings.get(wanted.id);
  if (!sighting) throw notSeen(wanted.id, inventory);
  const { volume } = sighting;
  const standing = (await References.read(survey)).standingOf(volume);
  if (standing.is === "referenced" || standing.is === "in-progress") {
    throw new Failure("InUse", judgeVolume(volume, standing).detail, { fix: "None is needed; it has or gets a PV." });
  }

  const claimKey = wanted.claim ?? (standing.is === "lost-pv" ? standing.claim.key : undefined);
  if (!claimKey)
    throw invalid("any tenant's claim could take a PV that is reserved for none", "Add --claim NAMESPACE/CLAIM.");
  const [namespace = "", name = ""] = claimKey.split("/");
  const claim = survey.claims.get(claimKey);
  const spec = claim && (await waitingSpec(survey, claim));
  const storageClass = classFor(survey, sighting.site, wanted.className ?? claim?.className);
  if (wanted.className && !storageClass) {
    throw invalid(
      `${wanted.className} is not a ${sighting.site.backend} class of ours`,
      "Check the name with stowage doctor.",
    );
  }
  const profile = storageClass && !isFailure(storageClass.profile) ? storageClass.profile : undefined;
  const driver = survey.driverNamed(sighting.site.backend);
  const volumeMode = spec?.volumeMode ?? wanted.volumeMode ?? "Filesystem";
  if (volumeMode === "Block" && !driver?.isBlockDevice)
    throw invalid("a file volume cannot be a raw block device", "Use volume mode Filesystem.");

  const pv = buildVolume(survey.names, survey.namespace, volume, {
    ...sighting.site,
    name: claim?.volumeName ?? takenBackName(volume.id),
    claim: { namespace, name, uid: claim?.volumeName && claim.uid },
    className: claim ? claim.className : storageClass?.name,
    accessModes:
      spec?.accessModes ??
      (driver?.isBlockDevice ? ["ReadWriteOnce"] : ["ReadWriteMany", "ReadWriteOnce", "ReadOnlyMany"]),
    volumeMode,
    policy: "Retain",
    fsType: profile?.driver === driver ? profile?.fsType : driver?.defaultFsType,
    mountOptions: storageClass?.mountOptions,
    topologies: storageClass?.topologies,
  });
  const isOthers = standing.is === "unknown" || standing.is === "other-deployment";
  return {
    pv,
    warning: isOthers ? "This deployment did not make the volume. Be sure that nothing else uses it." : undefined,
  };
}

/** What an existing claim asks for, unless it has a PV already. */
async function waitingSpec(
  survey: Survey,
  { key, namespace, name, volumeName }: Claim,
): Promise<V1PersistentVolumeClaim["spec"]> {
  if (volumeName && survey.volumes.get(volumeName)) {
    throw invalid(
      `claim ${key} already has PV ${volumeName}`,
      "Name a claim that does not exist yet, and create it after the PV.",
    );
  }
  const [claim] = await listAll<V1PersistentVolumeClaim>(survey.client, { resource: CLAIMS, namespace }, named(name));
  return claim?.spec;
}

/** The class gives the file system type, so a choice between several is not guessed. */
function classFor(survey: Survey, site: Site, className: string | undefined): StorageClass | undefined {
  const candidates = survey.usableClasses.filter(({ profile }) => siteOf(profile).backend === site.backend);
  const here = candidates.filter(({ profile }) => siteOf(profile).endpoint === site.endpoint);
  if (className) return candidates.find(({ name }) => name === className);
  if (here.length <= 1) return here[0];
  throw invalid(
    "several classes name this back end",
    `Add --class with one of: ${here.map(({ name }) => name).join(", ")}.`,
  );
}
