// A rolling upgrade from a released build, which every back end goes through.
import { join } from "node:path";
import { BACK_ENDS } from "./back-ends.ts";
import { releasedCheckout } from "./build.ts";
import { describe } from "./crash-trace.ts";
import { addMachine, requestAttachment } from "./machines.ts";
import { deployProxied } from "./proxy-rig.ts";
import { forever } from "./proxy.ts";
import { shippedRbac } from "./rbac.ts";
import { FORMAT_1, releasedCommand } from "./released.ts";
import { unique, volumeIdOf } from "./rig.ts";
import { contentOf, fromClaim, fromSnapshot, requestSnapshot, whenReady } from "./snapshots.ts";
import { report } from "./tools.ts";
import { until } from "./wait.ts";

const PATIENCE = { timeout: 150_000 };

/** Resolves with what `begin` gave, once the back end has taken that operation's change. Its reply never comes. */
async function cutOff(rig, operation, begin) {
  const { landmarks, copyLandmarks, describeCall } = rig.descriptor;
  const landmark = landmarks[operation] ?? copyLandmarks[operation];
  let held;
  const remove = rig.storage.intercept((call) => {
    if (!landmark.test(describe(call, describeCall).label)) return undefined;
    remove();
    held = call;
    return { after: forever };
  });
  const begun = await begin();
  await until(`the old build's request to ${operation}`, () => held?.reply, PATIENCE);
  return begun;
}

/** The steps that both builds are asked for. */
function stepsOn(rig, expect) {
  const shown = async ({ pv }) => (await rig.sim.volumes()).find(({ id }) => id === volumeIdOf(pv));
  const bound = async (claim) => ({ claim, pv: await rig.bound(claim, PATIENCE) });
  return {
    shown,
    bound,
    provision: async (options) => bound(await rig.claim(options)),
    raise: ({ claim }) => rig.patch(claim, { spec: { resources: { requests: { storage: "3Gi" } } } }),
    async grown(volume) {
      await rig.when(volume.pv, ({ spec }) => spec.capacity.storage === "3Gi", PATIENCE);
      expect((await shown(volume)).size).toBe(3 * rig.descriptor.gib);
    },
    async attached(volume, attachment, { vm }) {
      const latest = await rig.when(attachment, ({ status }) => status.attached, PATIENCE);
      expect((await shown(volume)).holders).toEqual([vm.id]);
      return latest;
    },
    async gone(...objects) {
      for (const object of objects) await rig.gone(object, PATIENCE);
    },
  };
}

// Each story is about one kind of thing. It has the old build make some, and resolves with the rest of the story:
// `interrupt` leaves work in flight, `resume` expects this build to finish that, and `use` asks it for more.

async function volumesStory(rig, { provision, bound, raise, grown, gone }, expect) {
  const [kept, growing, released] = await Promise.all([provision(), provision(), provision()]);
  let waiting, abandoned;
  return {
    async interrupt() {
      [waiting, abandoned] = await Promise.all([
        cutOff(rig, "create", rig.claim),
        cutOff(rig, "create", rig.claim),
        cutOff(rig, "expand", () => raise(growing)),
        cutOff(rig, "delete", () => rig.delete(released.claim)),
      ]);
      await rig.delete(abandoned);
    },
    resume() {
      // The abandoned claim's volume is deleted through a PV, which Kubernetes may release 15 s after the claim has gone.
      const ofAbandoned = { kind: "PersistentVolume", metadata: { name: `pvc-${abandoned.metadata.uid}` } };
      return Promise.all([bound(waiting), grown(growing), gone(abandoned, ofAbandoned, released.pv)]);
    },
    async use() {
      expect((await rig.reread(kept.pv)).spec).toEqual(kept.pv.spec);
      await raise(kept);
      await grown(kept);
    },
  };
}

async function attachmentsStory(rig, { provision, raise, grown, attached, shown, gone }, expect) {
  const [moving, leaving, arriving, first, second] = await Promise.all([
    ...[1, 2, 3].map(() => provision()),
    ...[1, 2].map(() => addMachine(rig)),
  ]);
  const request = ({ pv }, { node }) => requestAttachment(rig, pv, node);
  const attach = async (volume, machine) => attached(volume, await request(volume, machine), machine);
  const [stays, ends] = await Promise.all([attach(moving, first), attach(leaving, first)]);
  let begins;
  return {
    async interrupt() {
      [begins] = await Promise.all([
        cutOff(rig, "attach", () => request(arriving, second)),
        cutOff(rig, "detach", () => rig.delete(ends)),
      ]);
    },
    async resume() {
      await Promise.all([attached(arriving, begins, second), gone(ends)]);
      expect((await shown(leaving)).holders).toEqual([]);
    },
    async use() {
      // A pod would notice if the upgrade had unplugged its disk, even for a moment.
      expect((await rig.reread(stays)).status).toEqual(stays.status);
      expect(rig.sim.history.filter(({ id, vmId }) => vmId && id === volumeIdOf(moving.pv))).toHaveLength(1);
      await raise(moving);
      await grown(moving);
      await Promise.all([stays, begins].map(rig.delete));
      await gone(stays, begins);
      const moved = await attach(moving, second);
      await rig.delete(moved);
      await gone(moved);
    },
  };
}

async function snapshotsStory(rig, { provision, bound, shown, gone }, expect) {
  const [source, other] = await Promise.all([provision(), provision()]);
  const taken = await whenReady(rig, await requestSnapshot(rig, source.claim), PATIENCE);
  let taking, restoring;
  const restored = async (claim, { handle }) => expect(handle).toContain((await shown(await bound(claim))).sourceId);
  return {
    async interrupt() {
      [taking, restoring] = await Promise.all([
        cutOff(rig, "snapshot", () => requestSnapshot(rig, other.claim)),
        cutOff(rig, "restore", () => rig.claim(fromSnapshot(taken.snapshot))),
      ]);
    },
    resume: () => Promise.all([whenReady(rig, taking, PATIENCE), restored(restoring, taken)]),
    async use() {
      expect((await rig.reread(taken.content)).status).toEqual(taken.content.status);
      expect(await rig.sim.snapshots()).toHaveLength(2);
      await restored(await rig.claim(fromSnapshot(taken.snapshot)), taken);
      expect((await shown(await provision(fromClaim(source.claim)))).sourceId).toBe(volumeIdOf(source.pv));
      await Promise.all([taken.snapshot, taking].map(rig.delete));
      await gone(taken.content, contentOf(taking));
      expect(await rig.sim.snapshots()).toEqual([]);
    },
  };
}

/** The body of a scenario. The roles stay those of the release, except where the changelog says to apply new ones. */
export async function upgradeFrom(release, cluster, backend, { stage, expect }) {
  const { nodeSpec, copyLandmarks } = BACK_ENDS[backend];
  const namespace = unique("storage");
  const needsNewRoles = release === FORMAT_1 || backend === "cinder";
  const released = join(releasedCheckout(release), "manifests/controller/rbac.yaml");
  const rbac = (present) => (needsNewRoles ? present : shippedRbac(namespace, released));
  const rig = await deployProxied(cluster, { backend, namespace, rbac, start: false }, stage);
  const old = await rig.start({ POD_NAME: "old" }, { command: releasedCommand(release) });
  await old.working();
  const steps = stepsOn(rig, expect);
  const told = [volumesStory, nodeSpec && attachmentsStory, copyLandmarks && release !== FORMAT_1 && snapshotsStory];
  const stories = await Promise.all(told.filter(Boolean).map((story) => story(rig, steps, expect)));
  const tell = (part) => Promise.all(stories.map((story) => story[part]()));

  const successor = await rig.start({ POD_NAME: "new" });
  await tell("interrupt");
  expect(await old.stop()).toBe(0);
  await successor.working();
  await tell("resume");
  await tell("use");
  expect((await report(rig, ["audit"])).problems).toEqual([]);

  const claims = await rig.api.list("PersistentVolumeClaim", rig.tenant);
  await Promise.all(claims.map((claim) => rig.delete({ kind: "PersistentVolumeClaim", ...claim })));
  await steps.gone(...claims.map(({ spec }) => ({ kind: "PersistentVolume", metadata: { name: spec.volumeName } })));
  expect(await rig.sim.volumes()).toEqual([]);
}
