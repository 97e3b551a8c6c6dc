import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { outOfReach } from "../../src/cluster/probe.ts";
import { LIGHT_BACK_ENDS } from "../support/back-ends.ts";
import { addMachine } from "../support/machines.ts";
import { freePort } from "../support/ports.ts";
import { unique } from "../support/rig.ts";
import { scenario } from "../support/scenario.ts";
import { asController, report } from "../support/tools.ts";

const FROM_A_LAPTOP = { PROVISIONER_NAME: undefined, POD_NAMESPACE: undefined, POD_NAME: undefined };
const events = ({ sim }) => sim.history.map(({ event }) => event);
// Other tests' nodes share the cluster, and are no VMs of this engine.
const ownProblems = ({ problems }) => problems.filter(({ code }) => code !== "vm");

describe.each(LIGHT_BACK_ENDS)("%s", (backend) => {
  scenario("a healthy deployment passes, from outside and from its own pod", async ({ stage, expect }) => {
    const rig = await stage({ backend });
    for (const env of [{}, asController(rig)]) {
      const result = await report(rig, ["doctor"], env);
      // No kubelet runs here, and the controller's own account may not read what kubelet would tell of.
      const own = result.entries.filter(({ code, group }) => code !== "vm" && !/^(Node plugin|Pods)$/.test(group));
      expect(ownProblems(result)).toEqual([]);
      expect(own.filter(({ status }) => status !== "ok")).toEqual([]);
      expect(own.map(({ code }) => code)).toEqual(
        expect.arrayContaining(["leader", "permission", "parameters", "secret", "address", "login", "clock", "space"]),
      );
      expect(result.about("permissions").detail).toContain(`${rig.namespace}:stowage has all`);
    }
    expect(events(rig)).toEqual([]);
  });
});

scenario(
  "before any controller has run, all but the leader passes and nothing is written",
  async ({ stage, expect }) => {
    const rig = await stage({ start: false });
    const { code, stdout } = await rig.cli(["doctor", "--smoke", rig.className]);
    expect(code).toBe(1);
    expect(stdout).toMatch(/^ {2}FAIL {2}leader +no controller is running .*\n +Fix: Install Stowage/m);
    expect(stdout).toMatch(/^ {2}ok {4}login +accepted$/m);
    expect(stdout).toMatch(/\n1 problem found\. 1 check could not be made\.\n$/);
    expect(await rig.api.list("ConfigMap", rig.namespace)).toEqual([]);
    expect(await rig.api.list("PersistentVolumeClaim", rig.namespace)).toEqual([]);
  },
);

scenario("a controller that was killed is missed once its Lease has run out", async ({ stage, expect }) => {
  const rig = await stage({ start: false });
  await rig.start({ LEASE_SECONDS: "4" });
  await rig.stowage.kill();
  await rig.when(await rig.lease(), ({ spec }) => Date.now() - Date.parse(spec.renewTime) > 4_000);
  expect((await report(rig, ["doctor"])).problems).toMatchObject([
    { detail: expect.stringMatching(/stowage-0 last renewed/) },
  ]);
});

scenario(
  "--smoke leaves nothing behind, even with a Retain class that waits for a consumer",
  async ({ stage, expect }) => {
    const rig = await stage({
      backend: "ovirt",
      storageClass: { reclaimPolicy: "Retain", volumeBindingMode: "WaitForFirstConsumer" },
    });
    const { node, vm } = await addMachine(rig);
    const stranger = await addMachine(rig, { id: crypto.randomUUID() });

    const result = await report(rig, ["doctor", "--smoke", ` ${rig.className.toUpperCase()}\n`]);
    expect(ownProblems(result)).toEqual([]);
    expect(events(rig)).toEqual(["created", "deleted"]);
    expect(await rig.api.list("PersistentVolumeClaim", rig.namespace)).toEqual([]);
    expect(result.about(node.metadata.name)).toMatchObject({ status: "ok", detail: `VM ${vm.name} is up` });
    expect(result.about(stranger.node.metadata.name)).toMatchObject({ status: "note", code: "vm" });
  },
);

scenario("--smoke reports a failed create, and never takes an existing PV", async ({ stage, expect }) => {
  const rig = await stage();
  const smoke = async (env) => (await report(rig, ["doctor", "--smoke", rig.className], env)).problems;
  rig.sim.adminState = "read-only";
  expect(await smoke()).toMatchObject([{ code: "smoke-create", fix: expect.stringMatching(/End the maintenance/) }]);
  expect(await rig.api.list("PersistentVolumeClaim", rig.namespace)).toEqual([]);
  rig.sim.adminState = "normal";
  expect(await smoke(asController(rig))).toMatchObject([{ fix: expect.stringMatching(/administrator/) }]);

  const spec = {
    capacity: { storage: "5Gi" },
    accessModes: ["ReadWriteOnce"],
    storageClassName: rig.className,
    hostPath: { path: "/data" },
  };
  const pv = await rig.api.create({
    apiVersion: "v1",
    kind: "PersistentVolume",
    metadata: { name: unique("spare") },
    spec,
  });
  expect(await smoke()).toMatchObject([
    { detail: expect.stringContaining(`PV ${pv.metadata.name} of this class is free`) },
  ]);
  expect((await rig.reread(pv)).spec.claimRef).toBeUndefined();
});

scenario("the service account is judged, not the caller: for a Secret elsewhere too", async ({ stage, expect }) => {
  const rig = await stage({ storageClass: false });
  await rig.putSecret({ namespace: rig.tenant });
  await rig.putClass({ parameters: { restsecretnamespace: rig.tenant } });
  const typo = await rig.putClass({
    name: unique("typo"),
    provisioner: `${rig.name}x`,
    parameters: { restsecretnamespace: "other" },
  });

  const result = await report(rig, ["doctor"]);
  expect(result.problems.map(({ detail }) => detail)).toEqual(
    ["list", "watch"].map((verb) => expect.stringContaining(`may not ${verb} secrets in namespace ${rig.tenant}`)),
  );
  expect(result.about(typo.metadata.name)).toMatchObject({ code: "near-miss", status: "note" });
  expect((await report(rig, ["doctor", "--service-account", "default"])).problems[0].detail).toMatch(
    /default has none/,
  );
});

scenario("a caller who may not list something is told so, and not that it is missing", async ({ stage, expect }) => {
  const rbac = (objects) =>
    objects.map((one) => ({ ...one, rules: one.rules?.filter(({ resources }) => resources[0] !== "secrets") }));
  const rig = await stage({ start: false, rbac });
  const result = await report(rig, ["doctor"], asController(rig));
  expect(result.withCode("secret")).toMatchObject([
    { status: "unchecked", detail: expect.stringMatching(/list secrets/) },
  ]);
  expect((await rig.cli(["audit"], asController(rig))).stderr).toMatch(/missing permission to list secrets/);
});

scenario(
  "a deployment is found by its Lease or its allowlist, and a choice is never guessed",
  async ({ stage, expect }) => {
    const [rig, other] = await Promise.all([stage(), stage()]);
    await rig.provision();
    const found = { provisioner: rig.name, namespace: rig.namespace, ok: true };
    expect(await report(rig, ["doctor", "-n", rig.namespace], FROM_A_LAPTOP)).toMatchObject(found);
    expect(await report(rig, ["doctor", "--provisioner", rig.name, "--context", "lab"], FROM_A_LAPTOP)).toMatchObject(
      found,
    );
    const inContext = ["doctor", "--kubeconfig", rig.kubeconfig()];
    expect(await report(rig, inContext, { ...FROM_A_LAPTOP, KUBECONFIG: undefined })).toMatchObject(found);

    const { code, stderr } = await rig.cli(["doctor"], FROM_A_LAPTOP);
    expect(code).toBe(2);
    for (const { namespace, name } of [rig, other]) expect(stderr).toContain(`-n ${namespace} --provisioner ${name}`);

    await other.provision();
    await other.stowage.stop();
    await other.delete(await other.lease());
    expect((await report(other, ["audit", "-n", other.namespace], FROM_A_LAPTOP)).provisioner).toBe(other.name);
  },
);

scenario("--connect-to stands in for an address that only the cluster can reach", async ({ stage, expect }) => {
  const resturl = `http://127.0.0.1:${await freePort()}`;
  const rig = await stage({ storageClass: { parameters: { resturl } } });
  expect((await report(rig, ["doctor", "--connect-to", `${resturl}/=${rig.sim.url}`])).problems).toEqual([]);
});

scenario("each tool has help, and bad usage exits 2 with a fix", async ({ stage, expect }) => {
  const rig = await stage({ start: false });
  for (const tool of ["doctor", "explain", "audit", "import", "migrate"]) {
    expect(await rig.cli([tool, "--help"], { KUBECONFIG: undefined })).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(new RegExp(`^Usage: stowage ${tool}[^]*--json`)),
    });
  }
  for (const [args, words] of [
    [["doctor", "--smoke", "nope"], rig.className],
    [["doctor", "--full"], "--smoke"],
    [["doctor", "--context", "nope"], "lab"],
    [["doctor", "--timeout", "soon"], "90s"],
    [["doctor", "--connect-to", "heketi"], "two addresses"],
    [["explain"], "NAMESPACE/CLAIM"],
    [["explain", "a/b/c"], "NAMESPACE/CLAIM"],
    [["audit", "--remove", ""], "not a volume id"],
    [["audit", "--claim", "a/b"], "--take-back"],
    [["migrate", "--apply", "--rollback"], "opposites"],
    [["migrate", "--apply", ""], "empty"],
    [["migrate", "--apply", "nope"], "neither an old PV"],
  ]) {
    expect(await rig.cli(args), args.join(" ")).toMatchObject({
      code: 2,
      stdout: "",
      stderr: expect.stringContaining(words),
    });
  }
});

test.each([
  ["http://heketi.storage.svc:8080", false, "unchecked"],
  ["https://heketi.storage.svc.cluster.local", false, "unchecked"],
  ["http://heketi.storage.svc:8080", true, undefined],
  ["http://heketi.svcs.example.org", false, undefined],
])("silence from %s (in a pod: %s) is excused as %s", (url, inPod, status) => {
  const survey = { caller: { inPod }, allowlist: { entries: new Map([["key", { url }]]) } };
  expect(outOfReach(survey, { endpoint: "key" }, "no answer")?.status).toBe(status);
});

scenario("a controller that runs as some other user is not blamed for a guessed account", async ({ stage, expect }) => {
  const rbac = (objects) => objects.filter(({ kind }) => kind === "ServiceAccount");
  const rig = await stage({ rbac, start: false });
  await rig.start({ KUBECONFIG: rig.cluster.kubeconfig, POD_NAMESPACE: rig.namespace });
  const result = await report(rig, ["doctor"]);
  expect([result.ok, result.about("permissions").status]).toEqual([true, "unchecked"]);

  const spec = { serviceAccountName: "stowage", containers: [{ name: "stowage", image: "stowage" }] };
  await rig.api.create({
    apiVersion: "v1",
    kind: "Pod",
    metadata: { namespace: rig.namespace, name: "stowage-0" },
    spec,
  });
  expect((await report(rig, ["doctor"])).about("permissions").status).toBe("problem");
});

describe.each(LIGHT_BACK_ENDS)("%s", (backend) => {
  scenario("a bundle has the checks, classes, volumes and events, and no secret", async ({ stage, expect }) => {
    const rig = await stage({ backend });
    const { claim, pv } = await rig.provision();
    await rig.event(claim, "ProvisioningSucceeded");
    const careless = await rig.putClass({
      name: unique("careless"),
      parameters: { restuserkey: "typed-into-a-class" },
    });
    const file = join(rig.cluster.folder, unique("bundle"));
    const { entries } = await report(rig, ["doctor", "--bundle", file]);

    const text = readFileSync(file, "utf8");
    const { checks, kubernetes, classes, volumes, events: told, secrets } = JSON.parse(text);
    expect(checks).toEqual(entries);
    expect(kubernetes).toContain(rig.cluster.version);
    expect(classes).toContainEqual({
      name: careless.metadata.name,
      parameters: expect.arrayContaining(["restuserkey"]),
    });
    expect(volumes).toMatchObject([{ pv: pv.metadata.name }]);
    expect(told).toContainEqual(
      expect.objectContaining({ reason: "ProvisioningSucceeded", name: claim.metadata.name }),
    );
    expect(secrets).toMatchObject([{ name: "credentials" }]);
    const hidden = [...rig.sim.secrets(), "typed-into-a-class"].flatMap((secret) => [secret, btoa(secret)]);
    expect(hidden.filter((secret) => text.includes(secret))).toEqual([]);
    expect(statSync(file).mode & 0o077).toBe(0);
  });
});

scenario("a bundle says what its maker may not read, and needs a folder that exists", async ({ stage, expect }) => {
  const rig = await stage();
  const file = join(rig.cluster.folder, unique("bundle"));
  await rig.cli(["doctor", "--bundle", file], asController(rig));
  expect(JSON.parse(readFileSync(file, "utf8"))).toMatchObject({
    controllers: { unread: expect.stringContaining("may not list pods") },
    volumes: [],
  });
  const refused = await rig.cli(["doctor", "--bundle", join(file, "inside")]);
  expect(refused).toMatchObject({ code: 2, stderr: expect.stringContaining("cannot write the bundle") });
});
