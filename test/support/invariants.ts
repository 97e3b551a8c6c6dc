// What must hold after any scenario, judged from the cluster and the back end alone.
import { attachmentViolations } from "./attachment-invariants.ts";
import { keyOf, volumeIdOf } from "./rig.ts";
import { boundClaims, claimDeletions, growthRequests } from "./story.ts";
import { until } from "./wait.ts";

const isOurs = (finalizer) => /^(stowage\.internal|provisioner\.storage\.kubernetes\.io)\//.test(finalizer);

/**
 * Every broken invariant, as a sentence. A scenario states what the cluster no longer shows:
 * - `retained`: ids of volumes whose PV was removed with policy Retain, or that must survive for another reason
 * - `doomed`: ids of planted volumes that an adopted PV handed over for deletion
 * - `pending`: claims that are meant to stay unbound
 * - `bindOnlyOwn`: no claim was bound to another's volume, so even a volume that was never seen bound was wanted
 * - `strays`: ids of disks that are meant to stay on a VM with no VolumeAttachment
 * - `spares`: a late create may have made a second volume, which must be gone by now
 * - `growths`: how often any one volume may have grown, if not as often as its claim asked
 */
export async function violations(rig, scenario = {}, { leaksLast = false } = {}) {
  const { retained = [], doomed = [], pending = [] } = scenario;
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
  const volumes = await sim.volumes();
  const existing = new Set(volumes.map(({ id }) => id));
  const made = sim.history.filter(({ event }) => event === "created");
  const idsOf = (kind) => new Set(sim.history.filter(({ event }) => event === kind).map(({ id }) => id));
  const [deleted, planted] = [idsOf("deleted"), idsOf("planted")];
  const referenced = new Set(pvs.map(volumeIdOf));
  const uids = (objects) => new Set(objects.map(({ metadata }) => metadata.uid));
  const found = misdeeds(sim.history, claims, pvs, scenario);
  const require = (holds, problem) => holds || found.push(problem);

  const mayWait = uids(pending);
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
    const mayYetGo = scenario.spares || rig.descriptor.makesSpareVolumes;
    const isSpare = mayYetGo && deleted.has(id);
    require(isSpare || !claimsServed.has(uid), `${mayYetGo ? "still, " : ""}a second volume was made for claim ${uid}`);
    if (!isSpare) claimsServed.add(uid);
    require(!existing.has(id) || referenced.has(id) || retained.includes(id), `volume ${name} has no PV`);
  }

  found.push(...(await snapshotViolations(rig, scenario)));
  found.push(...(await attachmentViolations(rig, volumes, allVolumes, scenario)));
  const claimUids = uids(claims);
  for (const pv of pvs) {
    const { name, deletionTimestamp } = pv.metadata;
    const { claimRef } = pv.spec;
    if (pv.status.phase === "Bound" && claimRef?.namespace === rig.tenant) {
      require(claimUids.has(claimRef.uid), `${name} is still Bound to a claim that is gone`);
    }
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

  // After a long run this search takes seconds, during which the simulator in this process answers nothing.
  if (leaksLast && found.length > 0) return found;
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

/** Each content has its one snapshot, and each snapshot its content, unless the scenario has `retained` it. */
async function snapshotViolations({ api, sim, name }, { retained = [] }) {
  if (!sim.history.some(({ event }) => event === "snapshot created")) return [];
  // A clone can take a snapshot of its own, on a cluster that lacks the snapshot API.
  const all = await api
    .list("VolumeSnapshotContent")
    .catch((error) => (error.status === 404 ? [] : Promise.reject(error)));
  const contents = all.filter(({ spec }) => spec.driver === name.replace("/", "."));
  const handles = contents.flatMap(({ status }) => status?.snapshotHandle ?? []);
  const existing = (await sim.snapshots()).map(({ id }) => id);
  return [
    ...existing.filter((id) => ![...handles, ...retained].includes(id)).map((id) => `snapshot ${id} has no content`),
    ...handles.filter((id) => !existing.includes(id)).map((id) => `the snapshot ${id} of a content does not exist`),
    ...contents
      .filter(({ metadata }) => metadata.deletionTimestamp)
      .map(({ metadata }) => `${metadata.name} is still held`),
  ];
}

/** What only the order of the back end's history shows. */
function misdeeds(history, claims, pvs, { bindOnlyOwn = false, growths }) {
  const live = new Set(
    claims.filter(({ metadata }) => !metadata.deletionTimestamp).map(({ metadata }) => metadata.uid),
  );
  const recorded = new Set(pvs.map(volumeIdOf));
  const madeFor = new Map();
  const timesGrown = new Map();
  return history.flatMap(({ event, id, name, isFailedCreate }, index) => {
    if (event === "created") madeFor.set(id, name.slice(-36));
    const uid = boundClaims.get(id) ?? madeFor.get(id);
    if (event === "expanded") {
      timesGrown.set(id, (timesGrown.get(id) ?? 0) + 1);
      const allowed = growths ?? growthRequests.get(uid) ?? 1;
      return timesGrown.get(id) > allowed ? `volume ${id} grew once too often` : [];
    }
    // A volume that went from creating straight to error never held data.
    if (event !== "deleted" || isFailedCreate) return [];
    // A second volume may be deleted under a live claim, but only one that no PV has recorded.
    const isOnlyOne = () =>
      !history.some((other) => other.event === "created" && other.id !== id && other.name === name);
    const wasWanted = boundClaims.has(id) || (bindOnlyOwn && (recorded.has(id) || isOnlyOne()));
    const wasLive = index < (claimDeletions.get(uid) ?? (live.has(uid) ? Infinity : 0));
    return wasWanted && wasLive ? `volume ${id} (${uid}) was deleted while its claim was live` : [];
  });
}

/** No amount of waiting fixes these. */
const FOR_GOOD =
  /^(a second volume|retained volume|someone else's volume)|(claim was live|too often|a second VM|was using it)$/;

/** Waits for the deployment to come to rest with every invariant holding. */
export async function checkInvariants(rig, { timeout = 60_000, interval = 400, ...scenario } = {}) {
  let found = [];
  const isDecided = async () => {
    found = await violations(rig, scenario, { leaksLast: true });
    return found.length === 0 || found.some((problem) => FOR_GOOD.test(problem));
  };
  const timedOut = await until("the invariants to hold", isDecided, { timeout, interval }).catch((error) => error);
  if (timedOut === true && found.length === 0) return;
  const worstFirst = found.toSorted((one, other) => FOR_GOOD.test(other) - FOR_GOOD.test(one)).slice(0, 20);
  const log = rig.stowage?.lines.slice(-12).join("\n");
  throw new Error(
    `${timedOut.message ?? "An invariant is broken"}:\n- ${worstFirst.join("\n- ")}\nStowage's log ends:\n${log}`,
  );
}
