// One trial: a fresh control plane, a back end, a provisioner, and the timed steps that measures are made of.
import { readFileSync } from "node:fs";
import { mapLimited } from "../../../src/base/async.ts";
import { startControlPlane } from "../../support/control-plane.ts";
import { requestAttachment } from "../../support/machines.ts";
import { shippedRbac } from "../../support/rbac.ts";
import { deploy, unique } from "../../support/rig.ts";
import { sleep, until } from "../../support/wait.ts";
import { startPeer } from "./peer.ts";
import { watchStates } from "./watch.ts";

export const CLIENTS = 32;
const TICKS_PER_SECOND = 100;
export const LONG = { timeout: 1_800_000, interval: 50 };

export function cpuMsOf(pid) {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ");
  return ((Number(fields[11]) + Number(fields[12])) * 1000) / TICKS_PER_SECOND;
}

export function peakMibOf(pid) {
  return Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]) / 1024;
}

/** A driver and its sidecars count together. */
export const sumOver = ({ processes }, read) => processes.reduce((sum, { pid }) => sum + read(pid), 0);

export async function timed(work) {
  const started = performance.now();
  await work();
  return performance.now() - started;
}

const NAMESPACE = "storage";
const ALL_CONTROLLERS = { FAILOVER: "true", STORAGE_CAPACITY: "true" };
const THEIR_RBAC = ["failover", "storage-capacity"].map((option) => `manifests/${option}/rbac.yaml`);

/** What can provision in a trial. Any other subject is the path of another build of Stowage. */
const SUBJECTS = {
  stowage: (rig) => rig.spawn().working(),
  peer: startPeer,
};

/** With no `subject`, nothing is started. The other options are those of `deploy`. */
export async function trial({ subject, ...options }, measure) {
  const cluster = await startControlPlane();
  const parameters = (options.backend ?? "heketi-block") === "heketi-block" ? { chapauthenabled: "false" } : {};
  const rig = await deploy(cluster.info, {
    name: "bench.example.org",
    namespace: NAMESPACE,
    env: ALL_CONTROLLERS,
    rbac: (objects) => [...objects, ...THEIR_RBAC.flatMap((file) => shippedRbac(NAMESPACE, file))],
    start: false,
    storageClass: { parameters },
    ...options,
  });
  const claims = watchStates(cluster.info.access, "PersistentVolumeClaim", ({ status }) => status?.phase);
  const attachments = watchStates(cluster.info.access, "VolumeAttachment", ({ status }) => status?.attached);

  /** Creates claims as fast as the API server takes them; the time runs from the first request to the last Bound. */
  async function burst(count, fields) {
    const names = Array.from({ length: count }, () => unique("claim"));
    const started = performance.now();
    await mapLimited(names, CLIENTS, (name) => rig.claim({ name, ...fields }));
    const times = await Promise.all(names.map((name) => claims.reached(name, "Bound")));
    return { names, started, ms: Math.max(...times) - started };
  }

  async function singles(count, fields) {
    const latencies = [];
    for (let index = 0; index < count; index++) {
      await sleep(120);
      latencies.push((await burst(1, fields)).ms);
    }
    return latencies;
  }

  /** Waits until a process has also done what it put off, such as finalizers and events. */
  async function drained({ pid } = rig.stowage) {
    const isIdle = async () => {
      const before = cpuMsOf(pid);
      await sleep(500);
      return cpuMsOf(pid) - before <= 10;
    };
    await until("the provisioner to go idle", isIdle, LONG);
  }

  const pvsOf = (names) =>
    mapLimited(names, CLIENTS, (name) =>
      rig.bound({ kind: "PersistentVolumeClaim", metadata: { namespace: rig.tenant, name } }),
    );

  // These two stand in for Kubernetes' attach controller, whose own pauses are no part of what is measured. A driver
  // that needs csi-attacher comes with an `attacher`.
  async function attach(pv, { node }, attacher?) {
    const attachment = await requestAttachment(rig, pv, node);
    const { name } = attachment.metadata;
    await Promise.all([attachments.reached(name, true), attacher && asAttacherWould(attacher, attachment)]);
    return name;
  }
  async function detach(name, attacher?) {
    const attachment = await rig.api.delete("VolumeAttachment", name);
    await Promise.all([attachments.reached(name, "gone"), attacher && asAttacherWould(attacher, attachment)]);
  }

  /** csi-attacher repeats a failed call after a second, then after two, and so on. */
  async function asAttacherWould(attacher, attachment, waitMs = 1_000) {
    await attacher.reconcile(attachment).catch(async (error) => {
      if (waitMs > 60_000) throw error;
      await sleep(waitMs);
      await asAttacherWould(attacher, await rig.api.get("VolumeAttachment", attachment.metadata.name), 2 * waitMs);
    });
  }

  /** The time that a volume takes to leave one machine for another, and its new attachment. */
  async function move(pv, attachment, machine, attacher?) {
    let moved;
    const ms = await timed(async () => {
      await detach(attachment, attacher);
      moved = await attach(pv, machine, attacher);
    });
    return { ms, attachment: moved };
  }

  try {
    if (subject) await (SUBJECTS[subject]?.(rig) ?? rig.spawn({}, { command: [process.execPath, subject] }).working());
    // The benchmark's own TLS handshakes are no part of what it measures.
    await Promise.all(Array.from({ length: CLIENTS }, () => rig.api.request("GET", "/version")));
    // The control plane is still busy with its own start.
    await sleep(1_000);
    return await measure({ cluster, rig, subject, burst, singles, drained, pvsOf, attach, detach, move });
  } finally {
    claims.stop();
    attachments.stop();
    await rig.close();
    await cluster.stop();
  }
}

/** Runs the subjects in turn, so that a drift in the machine's speed strikes them alike. */
export async function alternate(runs, subjects, run) {
  const samples = Object.fromEntries(subjects.map((subject) => [subject, []]));
  for (let round = 0; round < runs; round++) {
    for (const subject of round % 2 ? subjects.toReversed() : subjects) samples[subject].push(await run(subject));
  }
  return samples;
}
