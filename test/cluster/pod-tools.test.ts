// What doctor and explain make of the objects that kubelet writes. test/system/pod-tools.test.ts has a real kubelet.
import { addMachine, requestAttachment, setNodeStatus } from "../support/machines.ts";
import { deployProxied } from "../support/proxy-rig.ts";
import { keyOf, unique } from "../support/rig.ts";
import { scenario, useOwnControlPlane } from "../support/scenario.ts";
import { podUsing, report } from "../support/tools.ts";

useOwnControlPlane();

const explain = (rig, ...args) => report(rig, ["explain", ...args]);
const commandIn = ({ fix }) => fix.slice(fix.indexOf("kubectl"));

scenario("a claim that names a Released PV fails, with a patch that binds it", async ({ stage, expect }) => {
  const rig = await stage({ storageClass: { reclaimPolicy: "Retain" } });
  const { claim: first, pv } = await rig.provision();
  const volumeName = pv.metadata.name;
  const rival = await rig.claim({ volumeName });
  expect((await explain(rig, keyOf(rival))).problems).toMatchObject([
    { detail: expect.stringContaining(`is bound to claim ${keyOf(first)}`) },
  ]);
  for (const claim of [rival, first]) await rig.delete(claim).then(() => rig.gone(claim));
  await rig.when(pv, ({ status }) => status.phase === "Released");

  const greedy = await rig.claim({ volumeName, size: "5Gi" });
  expect((await explain(rig, keyOf(greedy))).problems).toMatchObject([
    { detail: expect.stringMatching(/never bind.*only 1Gi/) },
  ]);
  await rig.delete(greedy);
  const claim = await rig.claim({ volumeName });
  const { problems } = await explain(rig, keyOf(claim));
  expect(problems).toMatchObject([{ detail: expect.stringMatching(/never bind.*is Released/) }]);
  expect((await rig.shell(commandIn(problems[0]))).code).toBe(0);
  expect((await rig.bound(claim)).metadata.uid).toBe(pv.metadata.uid);
  expect((await explain(rig, keyOf(claim))).problems).toEqual([]);
});

scenario("explain takes a pod, and follows it to its claims", async ({ stage, expect }) => {
  const rig = await stage();
  const { claim } = await rig.provision();
  const pod = await podUsing(rig, claim);
  const groups = async (...args) => (await explain(rig, ...args)).entries.map(({ group }) => group);
  for (const args of [["--pod", keyOf(pod)], [keyOf(pod)], [keyOf(claim)]]) {
    expect(await groups(...args)).toEqual(expect.arrayContaining([`Claim ${keyOf(claim)}`, `Pod ${keyOf(pod)}`]));
  }
  const orphan = await podUsing(rig, { metadata: { namespace: rig.tenant, name: "absent" } });
  expect((await explain(rig, "--pod", keyOf(orphan))).problems).toMatchObject([
    { group: `Claim ${rig.tenant}/absent` },
  ]);
  expect(await rig.cli(["explain", "--pod", `${rig.tenant}/nobody`])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("no pod"),
  });
});

scenario("doctor fails a back end that creates cleanly but refuses what a recovery asks", async ({ stage, expect }) => {
  const { cluster } = await stage({ start: false, storageClass: false });
  const rig = await deployProxied(cluster);
  try {
    const recovery = async () => (await report(rig, ["doctor"])).withCode("recovery");
    expect(await recovery()).toMatchObject([{ status: "ok" }]);
    rig.storage.intercept(
      ({ method, path }) =>
        method === "GET" &&
        path.endsWith("/blockvolumes") && { answer: { status: 403, type: "text/plain", text: "no" } },
    );
    expect(await recovery()).toMatchObject([{ status: "problem", detail: expect.stringContaining("after a crash") }]);
  } finally {
    await rig.close();
  }
});

scenario("doctor prints problems first, and a check that classes share once", async ({ stage, expect }) => {
  const rig = await stage();
  await rig.putClass({ name: unique("second") });
  await rig.putClass({ name: unique("zz-broken"), parameters: { hacount: "many" } });
  const { code, stdout } = await rig.cli(["doctor"]);
  expect(code).toBe(1);
  expect(stdout.match(/^ {2}(ok|note|skip|FAIL)/m)[1]).toBe("FAIL");
  expect(stdout.match(/^ {2}ok +login/gm)).toHaveLength(1);
  expect(stdout).toMatch(/^StorageClasses class-\w+, second-\w+$/m);
});

scenario("a claim is warned when no node has the plugin, or its own node has not", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt" });
  const [bare, served] = [await addMachine(rig), await addMachine(rig)];
  const annotations = {
    "csi.volume.kubernetes.io/nodeid": null,
    "volumes.kubernetes.io/controller-managed-attach-detach": null,
  };
  await rig.patch(bare.node, { metadata: { annotations } });
  const addKubelet = ({ node }) => setNodeStatus(rig, node, { nodeInfo: { kubeletVersion: "v1.34.3" } });
  await addKubelet(bare);
  await rig.event((await rig.provision()).claim, "NodePluginMissing", /no node has registered.*node\.enabled/);

  await addKubelet(served);
  const { claim, pv } = await rig.provision();
  await rig.event(claim, "ProvisioningSucceeded");
  expect((await rig.events(claim)).filter(({ type }) => type === "Warning")).toEqual([]);
  const attachment = await requestAttachment(rig, pv, bare.node);
  await rig.event(claim, "NodePluginMissing", new RegExp(`node ${bare.node.metadata.name} has not registered`));
  await rig.when(attachment, ({ status }) => status.attached);
  const plugins = (await report(rig, ["doctor"])).withCode("plugin");
  expect(Object.fromEntries(plugins.map(({ subject, status }) => [subject, status]))).toEqual({
    [bare.node.metadata.name]: "note",
    [served.node.metadata.name]: "ok",
  });
});
