// Ten things broken in turn. The claim's event and doctor must both name the fix, and doing as they say must work.
import { selfSigned } from "../support/certificates.ts";
import { freePort } from "../support/ports.ts";
import { scenario } from "../support/scenario.ts";
import { report } from "../support/tools.ts";
import { until } from "../support/wait.ts";

const withoutPvCreate = (objects) =>
  objects.map((object) => ({
    ...object,
    rules: object.rules?.map((rule) =>
      rule.resources[0] === "persistentvolumes"
        ? { ...rule, verbs: rule.verbs.filter((verb) => verb !== "create") }
        : rule,
    ),
  }));

/** `says` must match both the event and the cause and fix of doctor's entry with that `code`. */
const FAULTS = {
  name: {
    stage: () => ({ storageClass: { provisioner: "example.org/misspelt" } }),
    reason: "ProvisionerNameMismatch",
    code: "near-miss",
    says: /"example.org\/misspelt".*Fix: Recreate the class with provisioner example.org\/storage-/,
    mend: (rig) => rig.putClass(),
  },
  "Secret type": {
    stage: () => ({ secret: { type: "Opaque" } }),
    code: "secret",
    says: /has type "Opaque".*Fix: .*kubectl .* replace --force/,
    mend: (rig, fix) => rig.shell(fix.slice(fix.indexOf("kubectl"))),
  },
  key: {
    stage: () => ({ secret: { data: { key: "last-year's" } } }),
    code: "login",
    says: /Fix: Put Heketi's admin key .* in Secret storage-\w+\/credentials/,
    mend: (rig) => rig.putSecret(),
  },
  address: {
    stage: async () => ({ storageClass: { parameters: { resturl: `http://127.0.0.1:${await freePort()}` } } }),
    code: "address",
    says: /127\.0\.0\.1:\d+.*Fix: .*resturl/,
    mend: (rig) => rig.putClass(),
  },
  CA: {
    stage: () => ({ simulator: { tls: selfSigned() } }),
    code: "certificate",
    says: /Fix: .*ca\.crt/,
    mend: (rig) => rig.putSecret({ data: { key: rig.sim.key, "ca.crt": rig.sim.tls.cert } }),
  },
  permission: {
    stage: () => ({ rbac: withoutPvCreate }),
    code: "permission",
    says: /create persistentvolumes at cluster scope.*Fix: Grant it to Stowage's service account with a ClusterRole/,
    mend: ({ shell, namespace }) =>
      shell(
        `kubectl create clusterrole ${namespace} --verb=create --resource=persistentvolumes && ` +
          `kubectl create clusterrolebinding ${namespace} --clusterrole=${namespace} --serviceaccount=${namespace}:stowage`,
      ),
  },
  parameter: {
    stage: () => ({ storageClass: { parameters: { hacuont: "3" } } }),
    code: "parameters",
    says: /"hacuont".*Fix: The nearest valid parameter is hacount/,
    mend: (rig) => rig.putClass({ parameters: { hacount: "3" } }),
  },
  space: {
    stage: () => ({ backend: "heketi-file", simulator: { deviceGib: 0.5 } }),
    code: "space",
    says: /Fix: .*add devices/i,
    mend: ({ sim }) => sim.store.nodes.forEach((node) => (node.totalGib = 100)),
  },
  domain: {
    stage: () => ({ backend: "ovirt", storageClass: { parameters: { storageDomainName: "nsf" } } }),
    code: "storage-domain",
    says: /"nsf".*Fix: Set storageDomainName to one of: iscsi, nfs/,
    mend: (rig) => rig.putClass({ parameters: { storageDomainName: "nfs" } }),
  },
};

/** On a starved machine a simulator can miss a driver's deadline, which doctor rightly reports. */
const PATIENCE = { timeout: 90_000 };

// Other tests' nodes share the cluster, and are no VMs of this engine.
const diagnose = async (rig) => (await report(rig, ["doctor"])).problems.filter(({ code }) => code !== "vm");

for (const [thing, { stage: broken, reason = "ProvisioningFailed", code, says, mend }] of Object.entries(FAULTS)) {
  scenario(`a wrong ${thing}`, async ({ stage, expect }) => {
    const rig = await stage({ ...(await broken()), start: false });
    await rig.spawn().working();
    const claim = await rig.claim();
    expect((await rig.event(claim, reason)).message).toMatch(says);
    const finding = async () => (await diagnose(rig)).find((problem) => problem.code === code);
    const { detail, fix } = await until(`doctor to report ${code}`, finding);
    expect(`${detail}. Fix: ${fix}`).toMatch(says);

    await mend(rig, fix);
    await rig.bound(claim);
    await expect.poll(() => diagnose(rig), PATIENCE).toEqual([]);
  });
}

scenario("a wrong clock holds up no claim, and doctor reports it", async ({ stage, expect }) => {
  const rig = await stage({ simulator: { skewMs: 600_000 } });
  await rig.provision();
  await expect
    .poll(() => diagnose(rig), PATIENCE)
    .toMatchObject([
      { code: "clock", detail: expect.stringMatching(/\d{3} s ahead/), fix: expect.stringMatching(/NTP/) },
    ]);
  rig.sim.skewMs = 0;
  await expect.poll(() => diagnose(rig), PATIENCE).toEqual([]);
});
