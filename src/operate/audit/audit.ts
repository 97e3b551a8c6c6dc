// Compares the back ends with the cluster. The cluster is read before and after them, and a difference counts only
// if it holds for both readings, so that work in flight is not taken for a fault.
import { mapLimited } from "../../base/async.ts";
import { decideVolume, isDoomed } from "../../controllers/volume-decision.ts";
import type { Stored } from "../../kube/objects.ts";
import { isKnown, type KnownVolume } from "../../records/volume.ts";
import { checkLeader } from "../leadership.ts";
import { outOfReach } from "../probe.ts";
import { failed, isFailure, note, outcomeOf, problem, recorded, type Entry } from "../report.ts";
import type { Survey } from "../survey.ts";
import { strayAttachments } from "./attachments.ts";
import { listChapSecrets, orphanedSecrets } from "./chap-secrets.ts";
import { PARALLEL_READS, requireWholeView, takeInventory, type Inventory, type Sighting } from "./inventory.ts";
import { isRemovable, References } from "./standing.ts";
import { judgeVolume, type Judgement } from "./wording.ts";

export async function audit(survey: Survey): Promise<Entry[]> {
  requireWholeView(survey);
  const leader = await checkLeader(survey);
  const chapSecrets = await listChapSecrets(survey);
  const earlier = new Map(
    [...survey.volumes.values(), ...survey.attachments.values()].map((one) => [one.uid, one.resourceVersion]),
  );
  const isSteady = ({ uid, resourceVersion }: Stored): boolean => earlier.get(uid) === resourceVersion;
  const inventory = await takeInventory(survey);
  survey.caller.progress("Comparing with the cluster");
  const references = await References.read(survey);

  const volumes = await mapLimited([...inventory.sightings.values()], PARALLEL_READS, (sighting) =>
    auditVolume(survey, references, sighting, isSteady),
  );
  const known = [...survey.volumes.values()].filter(isKnown);
  const entries = [
    ...inventory.silent.map(({ site, failure }) => {
      const fix = (failure.code === "Unreachable" && outOfReach(survey, site, "")?.fix) || failure.fix;
      return {
        group: survey.describe(site),
        subject: "not audited",
        code: "unreachable",
        ...problem(failure.message, fix),
      };
    }),
    ...volumes.flat(),
    ...known.flatMap((volume) => {
      const judgement = isDoomed(survey, volume)
        ? judgeDelete(survey, volume, leader)
        : isSteady(volume) && judgeAbsence(survey, inventory, volume);
      return judgement
        ? [{ group: "PVs", subject: volume.name, ...judgement, facts: { pv: volume.name, volumeId: volume.volumeId } }]
        : [];
    }),
    ...strayAttachments(survey, inventory, references, isSteady),
    ...orphanedSecrets(survey, inventory, chapSecrets),
  ];
  if (survey.sites.length > 0) return entries;
  const none = note(
    `no StorageClass has named a back end for ${survey.names.provisioner}`,
    "Create one, then audit again.",
  );
  return [{ group: "Back ends", subject: "none", code: "none", ...none }, ...entries];
}

async function auditVolume(
  survey: Survey,
  references: References,
  sighting: Sighting,
  isSteady: (object: Stored) => boolean,
): Promise<Entry[]> {
  const { site, backend, volume: listed } = sighting;
  const standing = references.standingOf(listed);
  const pv = standing.is === "referenced" ? standing.volumes[0] : undefined;
  // It may have been deleted with its PV, or have grown, since it was listed.
  const isInDoubt = isRemovable(standing) || (pv && !isSteady(pv));
  const again = isInDoubt ? await outcomeOf(backend.inspect(listed.id, survey.call)) : listed;
  if (!again) return [];
  const volume = isFailure(again) ? listed : again;
  const facts = {
    volumeId: volume.id,
    name: volume.name,
    bytes: volume.bytes,
    backend: site.backend,
    pv: pv?.name,
    removable: isRemovable(standing),
  };
  return [{ group: survey.describe(site), subject: volume.id, ...judgeVolume(volume, standing), facts }];
}

function judgeDelete(survey: Survey, volume: KnownVolume, leader: Entry): Judgement {
  const step = decideVolume(survey, volume);
  const { lastFailure } = volume.details;
  const stuck =
    step.do === "refuse"
      ? failed(step.failure)
      : lastFailure
        ? recorded(lastFailure)
        : leader.status === "problem" && leader;
  if (!stuck) return { code: "deleting", ...note("its volume is being deleted") };
  return { code: "stuck-delete", status: "problem", detail: `its delete is stuck: ${stuck.detail}`, fix: stuck.fix };
}

function judgeAbsence(
  survey: Survey,
  { sightings, silent }: Inventory,
  { volumeId = "", details }: KnownVolume,
): Judgement | undefined {
  const { record, legacy } = details;
  const backend = (record ?? legacy)?.backend;
  if (!backend || sightings.has(volumeId)) return undefined;
  const isHome = (site: { backend: string; endpoint: string }): boolean =>
    site.backend === backend && (record?.endpoint ?? site.endpoint) === site.endpoint;
  if (silent.some(({ site }) => isHome(site))) return undefined;
  if (!survey.sites.some(isHome)) {
    const fix = "Create a StorageClass that names it, or mend its entry in the ledger; stowage doctor says which.";
    return { code: "untrusted", ...problem(`the back end of volume ${volumeId} is not one that Stowage trusts`, fix) };
  }
  const fix =
    "Check that the address still leads to the same back end. If the volume is lost, restore it or delete the claim.";
  return { code: "missing-volume", ...problem(`its volume ${volumeId} is not at the back end`, fix) };
}
