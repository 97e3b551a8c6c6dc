// What must hold after any scenario, judged from the cluster and the back end alone.
import { keyOf, volumeIdOf } from "./rig.ts";
import { until } from "./wait.ts";

const isOurs = (finalizer) => finalizer.startsWith("stowage.internal/");

/**
 * Every broken invariant, as a sentence. A scenario states what the cluster no longer shows:
 * - `retained`: ids of volumes whose PV was removed with policy Retain, or that must survive for another reason
 * - `doomed`: ids of planted volumes that an adopted PV handed over for deletion
 * - `pending`: claims that are meant to stay unbound
 * - `duplicated`: claims whose intent was tampered with, so that a second volume may come and go
 */
export async function violations(rig, { retained = [], doomed = [], pending = [], duplicated = [] } = {}) {
  const { api, sim } = rig;
  const [claims, allVolumes, secrets, events] = await Promise.all([
    api.list("PersistentVolumeClaim", rig.tenant),
    api.list("PersistentVolume"),
    api.list("Secret", rig.namespace),
    api.list("Event", "", `fieldSelector=${encodeURIComponent(`source=${rig.name}`)}`),
  ]);
  const pvs = allVolumes.filter(
    ({ metadata }) => metadata.annotations?.["pv.kubernetes.io/provisioned-by"] === rig.name,
  );
  const existing = new Set(sim.volumes().map(({ id }) => id));
  const made = sim.history.filter(({ event }) => event === "created");
  const idsOf = (kind) => new Set(sim.history.filter(({ event }) => event === kind).map(({ id }) => id));
  const [deleted, planted] = [idsOf("deleted"), idsOf("planted")];
  const referenced = new Set(pvs.map(volumeIdOf));
  const uids = (objects) => new Set(objects.map(({ metadata }) => metadata.uid));
  const found = [];
  const require = (holds, problem) => holds || found.push(problem);

  const [mayWait, mayRepeat] = [uids(pending), uids(duplicated)];
  const pvByName = new Map(allVolumes.map((pv) => [pv.metadata.name, pv]));
  for (const claim of claims) {
    const { uid, finalizers = [], deletionTimestamp } = claim.metadata;
    require(!finalizers.some(isOurs), `claim ${keyOf(claim)} still has our finalizer`);
    if (deletionTimestamp || mayWait.has(uid)) continue;
    const pv = claim.status.phase === "Bound" && pvByName.get(claim.spec.volumeName);
    require(pv, `claim ${keyOf(claim)} is not Bound`);
    if (pvs.includes(pv)) require(existing.has(volumeIdOf(pv)), `the volume of claim ${keyOf(claim)} does not exist`);
  }

  const claimsServed = new Set();
  for (const { id, name } of made) {
    const uid = name.slice(-36);
    require(!claimsServed.has(uid) || mayRepeat.has(uid), `a second volume was made for claim ${uid}`);
    claimsServed.add(uid);
    require(!existing.has(id) || referenced.has(id) || retained.includes(id), `volume ${name} has no PV`);
  }

  for (const pv of pvs) {
    const { name, deletionTimestamp } = pv.metadata;
    const isKept = pv.status.phase === "Bound" || pv.spec.persistentVolumeReclaimPolicy === "Retain";
    if (isKept) require(!deleted.has(volumeIdOf(pv)), `the volume of ${name} was deleted while bound or retained`);
    else require(retained.includes(volumeIdOf(pv)), `${name} is ${pv.status.phase} but has not been deleted`);
    require(!deletionTimestamp || pv.status.phase === "Bound", `${name} is still held by a finalizer`);
    const chap = pv.spec.iscsi?.secretRef;
    if (chap?.namespace === rig.namespace) {
      require(secrets.some(({ metadata }) => metadata.name === chap.name), `${name} has no CHAP Secret`);
    }
  }
  for (const id of retained) require(!deleted.has(id), `retained volume ${id} was deleted`);
  for (const id of planted) require(!deleted.has(id) || doomed.includes(id), `someone else's volume ${id} was deleted`);

  for (const { metadata } of secrets.filter(({ type }) => type === "kubernetes.io/iscsi-chap")) {
    require(existing.has(metadata.name.slice(-32)), `CHAP Secret ${metadata.name} has no volume`);
  }

  const scrapes = rig.processes
    .filter((one) => one.isRunning())
    .map((one) => one.http("/metrics").then(({ text }) => text));
  const shown = [
    JSON.stringify([claims, pvs, events]),
    ...rig.processes.flatMap(({ lines }) => lines),
    ...(await Promise.all(scrapes)),
  ].join("\n");
  const leaked = sim.secrets().filter((secret) => secret && shown.includes(secret));
  require(leaked.length === 0, `${leaked.length} keys or passwords appear in a log, event, metric, PV or claim`);
  return found;
}

/** Waits for the deployment to come to rest with every invariant holding. */
export async function checkInvariants(rig, { timeout = 60_000, ...scenario } = {}) {
  let found = [];
  const holds = async () => (found = await violations(rig, scenario)).length === 0;
  await until("the invariants to hold", holds, { timeout, interval: 200 }).catch((error) => {
    const log = rig.stowage?.lines.slice(-12).join("\n");
    throw new Error(`${error.message}:\n- ${found.slice(0, 20).join("\n- ")}\nStowage's log ends:\n${log}`);
  });
}
