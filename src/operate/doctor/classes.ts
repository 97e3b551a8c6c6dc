import { distance } from "fastest-levenshtein";
import { mapLimited, UNINTERRUPTED } from "../../base/async.ts";
import { noCsiDriverName } from "../../config/names.ts";
import { looksMeantForUs, nameMismatch } from "../../controllers/mismatch.ts";
import { Peers } from "../../controllers/peers.ts";
import type { StorageClass } from "../../records/storage-class.ts";
import { probeClass, type Finding } from "../probe.ts";
import { failed, isFailure, note, ok, problem, type Entry, type Verdict } from "../report.ts";
import type { Survey } from "../survey.ts";

const PARALLEL_CLASSES = 4;
const MOST_TYPOS = 2;

export async function checkClasses(survey: Survey): Promise<Entry[]> {
  const { names, classes, ownClasses: own } = survey;
  const matched =
    own.length > 0
      ? ok(own.map(({ name }) => name).join(", "))
      : problem(`no StorageClass names ${names.provisioner}`, `Create one with provisioner: ${names.provisioner}`);
  const peers = new Peers(survey, UNINTERRUPTED);
  const nearMisses = [...classes.values()].flatMap((storageClass) => {
    const verdict = judgeNearMiss(survey, peers, storageClass);
    return verdict ? [{ group: "Classes", subject: storageClass.name, code: "near-miss", ...verdict }] : [];
  });
  const checked = await mapLimited(own, PARALLEL_CLASSES, async (storageClass) =>
    (await checkClass(survey, storageClass)).map((one) => ({ group: `StorageClass ${storageClass.name}`, ...one })),
  );
  return [{ group: "Classes", subject: "ours", code: "classes", ...matched }, ...nearMisses, ...checked.flat()];
}

function judgeNearMiss(survey: Survey, peers: Peers, storageClass: StorageClass): Verdict | undefined {
  const [ours, theirs] = [survey.names.provisioner, storageClass.provisioner];
  if (ours === theirs || peers.serving(theirs).length > 0) return undefined;
  if (looksMeantForUs(survey, storageClass)) return failed(nameMismatch(survey, storageClass));
  const [a, b] = [ours.toLowerCase(), theirs.toLowerCase()];
  if (distance(a, b) > MOST_TYPOS && !a.startsWith(b) && !b.startsWith(a)) return undefined;
  return note(
    `it names provisioner "${theirs}", which is close to "${ours}" and which no running Stowage serves`,
    `If it is meant for this deployment, recreate it with provisioner ${ours}`,
  );
}

async function checkClass(survey: Survey, { profile }: StorageClass): Promise<Finding[]> {
  const parameters = { subject: "parameters", code: "parameters" };
  if (isFailure(profile)) return [{ ...parameters, ...failed(profile) }];
  const lacksDriver = profile.driver.accessKind === "csi" && !survey.names.csiDriver;
  const verdict = lacksDriver ? failed(noCsiDriverName(survey.names)) : ok(`valid for ${profile.driver.name}`);
  return [{ ...parameters, ...verdict }, ...(await probeClass(survey, profile))];
}
