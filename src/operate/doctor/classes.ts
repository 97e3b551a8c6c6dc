import { distance } from "fastest-levenshtein";
import { mapLimited, UNINTERRUPTED } from "../../base/async.ts";
import { backendRefOf } from "../../cluster/endpoints.ts";
import {
  failed,
  isFailure,
  note,
  ok,
  problem,
  type Entry,
  type Finding,
  type Verdict,
} from "../../cluster/findings.ts";
import { Peers } from "../../cluster/peers.ts";
import { probeClass } from "../../cluster/probe.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { noCsiDriverName } from "../../config/names.ts";
import { looksMeantForUs, nameMismatch } from "../../controllers/provision/name-mismatch.ts";
import type { StorageClass } from "../../records/storage-class.ts";
import { checkRecovery } from "./recovery.ts";

const PARALLEL_CLASSES = 4;
const MOST_TYPOS = 2;

export async function checkClasses(view: ClusterView): Promise<Entry[]> {
  const { names, classes, ownClasses: own } = view;
  const matched =
    own.length > 0
      ? ok(own.map(({ name }) => name).join(", "))
      : problem(`no StorageClass names ${names.provisioner}`, `Create one with provisioner: ${names.provisioner}`);
  const peers = new Peers(view, UNINTERRUPTED);
  const nearMisses = [...classes.values()].flatMap((storageClass) => {
    const verdict = judgeNearMiss(view, peers, storageClass);
    return verdict ? [{ group: "Classes", subject: storageClass.name, code: "near-miss", ...verdict }] : [];
  });
  const recoveries = new Map<string, Promise<Finding>>();
  const checked = await mapLimited(own, PARALLEL_CLASSES, async (storageClass) =>
    (await checkClass(view, storageClass, recoveries)).map((one) => ({
      group: `StorageClass ${storageClass.name}`,
      ...one,
    })),
  );
  return [{ group: "Classes", subject: "ours", code: "classes", ...matched }, ...nearMisses, ...checked.flat()];
}

function judgeNearMiss(view: ClusterView, peers: Peers, storageClass: StorageClass): Verdict | undefined {
  const [ours, theirs] = [view.names.provisioner, storageClass.provisioner];
  if (ours === theirs || peers.serving(theirs).length > 0) return undefined;
  if (looksMeantForUs(view, storageClass)) return failed(nameMismatch(view, storageClass));
  const [a, b] = [ours.toLowerCase(), theirs.toLowerCase()];
  if (distance(a, b) > MOST_TYPOS && !a.startsWith(b) && !b.startsWith(a)) return undefined;
  return note(
    `it names provisioner "${theirs}", which is close to "${ours}" and which no running Stowage serves`,
    `If it is meant for this deployment, recreate it with provisioner ${ours}`,
  );
}

/** `recoveries` has one rehearsal for all the classes of a back end. */
async function checkClass(
  view: ClusterView,
  { config, keepSeconds }: StorageClass,
  recoveries: Map<string, Promise<Finding>>,
): Promise<Finding[]> {
  const parameters = { subject: "parameters", code: "parameters" };
  if (isFailure(config)) return [{ ...parameters, ...failed(config) }];
  if (isFailure(keepSeconds)) return [{ ...parameters, ...failed(keepSeconds) }];
  const lacksDriver = config.backendType.access.needsNodePlugin && !view.names.csiDriver;
  const verdict = lacksDriver ? failed(noCsiDriverName(view.names)) : ok(`valid for ${config.backendType.name}`);
  const findings = [{ ...parameters, ...verdict }, ...(await probeClass(view, config))];
  // A failed login is not tried again, since failures count towards a lockout.
  if (!findings.some(({ code, status }) => code === "login" && status === "ok")) return findings;
  const backendRef = backendRefOf(view.serversOf(config)[0] ?? config);
  const key = `${backendRef.backend} ${backendRef.endpoint}`;
  const recovery = recoveries.get(key) ?? checkRecovery(view, backendRef);
  recoveries.set(key, recovery);
  return [...findings, await recovery];
}
