// A tenant can write anything on their own claim. None of it may reach another address, Secret or volume.
import { deriveNames } from "../../src/config/names.ts";
import { intentKey } from "../../src/records/keys.ts";
import { startHeketi } from "../support/heketi/simulator.ts";
import { unique, volumeIdOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { until } from "../support/wait.ts";

const keyFor = (rig) => intentKey(deriveNames(rig.name));
const withIntent = (rig, intent, annotations) => ({
  finalizers: [keyFor(rig)],
  annotations: { [keyFor(rig)]: typeof intent === "string" ? intent : JSON.stringify(intent), ...annotations },
});

scenario("forged intents lead only to the claim's own class, and to a volume of its own", async ({ stage, expect }) => {
  const rig = await stage();
  const other = await startHeketi({ key: rig.sim.key });
  const { pv: victim } = await rig.provision();
  await rig.putClass({ name: unique("other"), parameters: { resturl: other.url } });
  const otherKey = await until("the other class in the allowlist", async () => {
    const [{ data }] = await rig.api.list("ConfigMap", rig.namespace, "labelSelector=stowage.internal/name-hash");
    return Object.keys(data).find((key) => data[key].includes(other.url));
  });
  const ownKey = victim.metadata.annotations["stowage.internal/endpoint"];
  const intent = { format: 1, attempt: 1, backend: "heketi-block", endpoint: ownKey, deadline: 0 };
  const forgeries = [
    withIntent(rig, { ...intent, endpoint: otherKey }),
    withIntent(rig, {
      ...intent,
      endpoint: other.url,
      url: other.url,
      secret: { namespace: "kube-system", name: "any" },
    }),
    withIntent(rig, { ...intent, backend: "ovirt" }),
    withIntent(rig, { ...intent, deadline: 9e15 }),
    withIntent(rig, { ...intent, id: volumeIdOf(victim) }, victim.metadata.annotations),
    withIntent(rig, "{ not JSON"),
    { finalizers: [keyFor(rig)] },
  ];
  const kept = await Promise.all(forgeries.map((metadata) => rig.claim({ metadata })));
  const dropped = await Promise.all(forgeries.map((metadata) => rig.claim({ metadata })));
  await Promise.all(dropped.map((claim) => rig.delete(claim)));

  const ids = [volumeIdOf(victim)];
  for (const claim of kept) ids.push(volumeIdOf(await rig.bound(claim)));
  for (const claim of dropped) await rig.gone(claim);
  expect(new Set(ids).size).toBe(forgeries.length + 1);
  expect(other.requests).toEqual([]);
  await other.stop();
});

scenario("our annotation and finalizer on a claim of another class make no volume", async ({ stage, expect }) => {
  const rig = await stage();
  const foreign = await rig.putClass({ name: unique("foreign"), provisioner: "kubernetes.io/no-provisioner" });
  const metadata = withIntent(rig, "{}", { "volume.kubernetes.io/storage-provisioner": rig.name });
  const claim = await rig.claim({ storageClassName: foreign.metadata.name, metadata });
  rig.expected.pending.push(claim);
  await rig.when(claim, (latest) => !latest.metadata.finalizers.includes(keyFor(rig)));
  expect(rig.sim.requests).toEqual([]);
});

scenario(
  "a claim named after another's uid, or re-armed once bound, takes nothing from anyone",
  async ({ stage, expect }) => {
    const rig = await stage({ storageClass: { reclaimPolicy: "Retain" } });
    const { claim, pv } = await rig.provision();
    await rig.stowage.stop();
    await rig.delete(pv);
    await rig.patch(pv, { metadata: { finalizers: null } });
    await rig.gone(pv);
    const intent = {
      format: 1,
      attempt: 1,
      backend: "heketi-block",
      endpoint: pv.metadata.annotations["stowage.internal/endpoint"],
      deadline: 0,
    };
    await rig.patch(claim, { metadata: withIntent(rig, intent) });
    await rig.delete(claim);
    await rig.start();

    // The claim was bound to that volume, which may hold data, so it is not swept up as an unwanted one.
    await rig.gone(claim);
    const lookAlike = await rig.provision({ name: claim.metadata.uid, metadata: withIntent(rig, intent) });
    rig.expected.retained.push(volumeIdOf(pv));
    expect(volumeIdOf(lookAlike.pv)).not.toBe(volumeIdOf(pv));
  },
);

scenario("a second volume for one claim is removed only once a PV records the first", async ({ stage, expect }) => {
  const rig = await stage();
  rig.sim.holdJobs();
  const claim = await rig.claim();
  const { body } = await until("the create", () => rig.sim.requests.find(({ method }) => method === "POST"));
  await rig.stowage.kill();
  rig.sim.releaseJobs();
  await until("the volume", () => rig.sim.volumes().length === 1);
  const twin = rig.sim.plant({ name: body.name, auth: true });
  await rig.start();

  const pv = await rig.bound(claim);
  await until("the second volume to go", () => rig.sim.volumes().length === 1);
  expect(rig.sim.volumes().map(({ id }) => id)).toEqual([volumeIdOf(pv)]);
  rig.expected.doomed.push(twin.id);
});

scenario(
  "an intent on a claim whose PV has passed to another name is dropped, and the volume kept",
  async ({ stage, expect }) => {
    const rig = await stage({ backend: "ovirt" });
    const { claim, pv } = await rig.provision();
    await rig.stowage.stop();
    await rig.patch(pv, { metadata: { annotations: { "pv.kubernetes.io/provisioned-by": "example.org/successor" } } });
    await rig.patch(claim, { metadata: withIntent(rig, "{}") });
    await rig.start();

    await rig.bound(claim);
    rig.expected.retained.push(volumeIdOf(pv));
    expect(rig.sim.volumes()).toHaveLength(1);
  },
);
