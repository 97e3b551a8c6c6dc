import { describe, inject } from "vitest";
import { deployProxied } from "../support/proxy-rig.ts";
import { volumeIdOf } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { report } from "../support/tools.ts";
import { sleep, until } from "../support/wait.ts";

const damage = (sim, id) =>
  sim.inject({ method: "GET", path: `/blockvolumes/${id}`, status: 500, text: "Id not found", count: Infinity });
const warningsOn = async (rig, claim) => (await rig.events(claim)).filter(({ type }) => type === "Warning");

scenario(
  "a Heketi volume that cannot be read stops neither audit nor the search for another",
  async ({ stage, expect }) => {
    const rig = await stage();
    const { id } = rig.sim.plant({ name: "someone-elses" });
    damage(rig.sim, id);
    const { pv } = await rig.provision();
    const audit = await report(rig, ["audit"]);
    expect(audit.problems).toMatchObject([{ code: "unreadable", subject: id, fix: expect.stringMatching(/database/) }]);
    expect(audit.about(volumeIdOf(pv)).code).toBe("ours");

    rig.sim.inject({ method: "POST", path: "/blockvolumes", drop: "before" });
    await rig.provision();
  },
);

scenario("an unreadable volume that may be the claim's own is not passed over", async ({ stage, expect }) => {
  const rig = await stage();
  rig.sim.holdJobs();
  rig.sim.inject({ method: "POST", path: "/blockvolumes", drop: "after" });
  const claim = await rig.claim();
  const id = await until("the create", () => [...rig.sim.store.blocks.keys()][0]);
  const fault = damage(rig.sim, id);
  rig.sim.releaseJobs();
  await rig.event(claim, "ProvisioningFailed", new RegExp(`read block volume ${id}.*database is inconsistent`));
  fault.clear();
  expect(volumeIdOf(await rig.bound(claim))).toBe(id);
});

scenario("an oVirt disk that cannot be read is reported by id, beside the others", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt" });
  const [{ pv: sound }, { pv: broken }] = [await rig.provision(), await rig.provision()];
  const garbled = rig.sim.plant({ name: "garbled", size: "many" });
  // Only a disk about which the listings and the cluster disagree is read by itself.
  await rig.sim.attachBehindBack(volumeIdOf(broken), rig.sim.addVm().id);
  rig.sim.inject({
    method: "GET",
    path: new RegExp(volumeIdOf(broken)),
    status: 500,
    detail: "NullPointerException",
    count: Infinity,
  });
  const audit = await report(rig, ["audit"]);
  expect(audit.problems.map(({ code, subject }) => [code, subject])).toEqual([
    ["unreadable", garbled.id],
    ["unreadable", volumeIdOf(broken)],
  ]);
  expect(audit.about(volumeIdOf(sound)).code).toBe("ours");
});

scenario("a step of Heketi's clock between two claims causes no warning", async ({ stage, expect }) => {
  const rig = await stage();
  await rig.provision();
  rig.sim.skewMs = 3_600_000;
  const { claim } = await rig.provision();
  await rig.event(claim, "ProvisioningSucceeded");
  expect(await warningsOn(rig, claim)).toEqual([]);
});

describe.each([
  [
    422,
    'PersistentVolume "x" is invalid: spec.iscsi.iqn: Invalid value: "y": must be valid format',
    /Fix: .*value of spec\.iscsi\.iqn/,
  ],
  [403, 'persistentvolumes "x" is forbidden: exceeded quota: all', /Fix: Raise that quota/],
  [400, 'admission webhook "policy.example.test" denied the request: no', /Fix: Make that admission policy/],
  [400, "something else", /Fix: .*cannot tell more/],
])("a PV refused with %i %s", (status, message, advice) => {
  scenario("gets advice that follows from the refusal", async ({ stage, expect }) => {
    const rig = await deployProxied(inject("cluster"), {}, stage);
    const answer = {
      status,
      type: "application/json",
      text: JSON.stringify({ kind: "Status", code: status, message }),
    };
    const allow = rig.kube.intercept(
      ({ method, path }) => method === "POST" && path.endsWith("/persistentvolumes") && { answer },
    );
    const claim = await rig.claim();
    expect((await rig.event(claim, "ProvisioningFailed")).message).toMatch(advice);
    allow();
  });
});

describe.each([
  ["heketi-block", /cannot connect to Heketi|Heketi at .* broke off/],
  ["ovirt", /cannot connect to the oVirt engine|engine at .* broke off/],
])("%s", (backend, outage) => {
  scenario("during an outage, the latest event of every waiting claim names it", async ({ stage, expect }) => {
    const rig = await stage({ backend });
    rig.sim.holdJobs();
    const claims = await Promise.all(Array.from({ length: 30 }, () => rig.claim()));
    for (const claim of claims) await rig.event(claim, "Provisioning");
    await rig.sim.stop();
    // In kubectl's order: by time, and within a second by name.
    const order = ({ lastTimestamp, metadata }) => `${lastTimestamp} ${metadata.name}`;
    const untold = async () => {
      const events = (await rig.api.list("Event", rig.tenant)).filter(({ source }) => source.component === rig.name);
      const sorted = events.toSorted((one, other) => order(one).localeCompare(order(other)));
      return claims
        .map(({ metadata }) => sorted.findLast(({ involvedObject }) => involvedObject.uid === metadata.uid))
        .filter(({ type, message }) => type !== "Warning" || !outage.test(message));
    };
    await until("every claim to be told", async () => (await untold()).length === 0, { interval: 250 });
    for (let looks = 0; looks < 8; looks++) expect(await sleep(400).then(untold)).toEqual([]);

    await rig.sim.start();
    rig.sim.releaseJobs();
    rig.sim.cleanUpOperations?.();
  });
});
