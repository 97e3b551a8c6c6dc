import { volumeIdOf } from "../support/rig.ts";
import { scenario, useOwnControlPlane } from "../support/scenario.ts";
import { until } from "../support/wait.ts";

useOwnControlPlane();

const BETA_CLASS = "volume.beta.kubernetes.io/storage-class";

scenario("two storage namespaces and the default name each serve only their own claims", async ({ stage, expect }) => {
  const [infra, app, plain] = await Promise.all([
    stage({
      name: "gluster.org/glusterblock-infra-storage",
      namespace: "infra-storage",
      tenant: "openshift-infra",
      secret: { name: "heketi-registry-admin-secret-block", type: "gluster.org/glusterblock" },
      storageClass: { name: "glusterfs-registry-block", parameters: { hacount: "3", chapauthenabled: "true" } },
    }),
    stage({ name: "gluster.org/glusterblock-app-storage", namespace: "app-storage" }),
    stage({ name: "gluster.org/glusterblock", env: { PROVISIONER_NAME: "" } }),
  ]);
  const metrics = await infra.claim({
    name: "metrics-cassandra-1",
    size: "10Gi",
    storageClassName: undefined,
    metadata: { annotations: { [BETA_CLASS]: "glusterfs-registry-block" } },
  });

  const { message, source } = await infra.event(metrics, "ProvisioningFailed", /has type/);
  expect(message).toContain(
    'has type "gluster.org/glusterblock", but it must have type "gluster.org/glusterblock-infra-storage"',
  );
  expect(source.component).toBe("gluster.org/glusterblock-infra-storage");
  expect(infra.sim.requests).toEqual([]);
  expect(await infra.shell(message.slice(message.indexOf("kubectl")))).toMatchObject({ code: 0 });

  const made = [{ claim: metrics, pv: await infra.bound(metrics) }, await app.provision(), await plain.provision()];
  const rigs = [infra, app, plain];
  expect(made[0].pv.spec.capacity.storage).toBe("10Gi");
  for (const [index, rig] of rigs.entries()) {
    const { claim, pv } = made[index];
    expect(pv.metadata.annotations["pv.kubernetes.io/provisioned-by"]).toBe(rig.name);
    expect(rig.sim.volumes().map(({ id }) => id)).toEqual([volumeIdOf(pv)]);
    await rig.delete(claim);
    await rig.gone(pv);
  }
  for (const [index, rig] of rigs.entries()) {
    const deletes = rig.sim.requests.filter(({ method }) => method === "DELETE").map(({ path }) => path);
    expect(deletes).toEqual([`/blockvolumes/${volumeIdOf(made[index].pv)}`]);
  }
});

scenario("the old provisioner's flags work, and the environment wins", async ({ stage, expect }) => {
  const rig = await stage({ start: false });
  const args = [
    "-id",
    rig.name,
    `-kubeconfig=${rig.kubeconfig("https://127.0.0.1:1")}`,
    "--master",
    rig.cluster.access.server,
  ];
  await rig.start({ PROVISIONER_NAME: "", KUBECONFIG: "" }, { args });
  const { claim, pv } = await rig.provision();
  expect(await rig.stowage.stop()).toBe(0);

  await rig.start(
    { POD_NAME: "another-pod" },
    { args: ["run", "--id=example.org/other", "-kubeconfig", "/no/such/file"] },
  );
  await rig.delete(claim);
  await rig.gone(pv);
});

scenario(
  "a claim that waits for a name that nobody serves gets one warning with both names",
  async ({ stage, expect }) => {
    const [rig, other] = await Promise.all([stage(), stage({ storageClass: false })]);
    const waitingOn = async (provisioner, parameters) => {
      const name = `${rig.className}-${rig.expected.pending.length}`;
      rig.expected.pending.push(await rig.claim({ storageClassName: name }));
      await rig.putClass({ name, provisioner, parameters });
      return rig.expected.pending.at(-1);
    };
    const ignored = [
      await waitingOn("kubernetes.io/no-provisioner"),
      await waitingOn("example.org/elsewhere", { restsecretnamespace: "default" }),
      await waitingOn(other.name),
    ];
    const mistyped = await waitingOn(`${rig.name}-typo`);

    const { message, firstTimestamp } = await rig.event(mistyped, "ProvisionerNameMismatch");
    expect(message).toContain(`"${rig.name}-typo"`);
    expect(message).toContain(`"${rig.name}"`);
    expect(Date.parse(firstTimestamp) - Date.parse(mistyped.metadata.creationTimestamp)).toBeGreaterThanOrEqual(15_000);

    await rig.stowage.stop();
    await rig.start();
    await rig.stowage.logged(/ProvisionerNameMismatch/);
    await rig.stowage.stop();
    expect(await rig.events(mistyped)).toMatchObject([{ count: 1, type: "Warning" }]);
    for (const claim of ignored) expect(await rig.events(claim)).toEqual([]);
    expect(rig.sim.requests).toEqual([]);
  },
);

scenario("a second deployment of a name holds off until the first is gone", async ({ stage, expect }) => {
  const env = { LEASE_SECONDS: "6" };
  const senior = await stage({ env });
  const junior = await stage({ env, name: senior.name, sim: senior.sim, tenant: senior.tenant, storageClass: false });
  await junior.event(await junior.lease(), "HoldingOff", new RegExp(`namespace ${senior.namespace} already serves`));
  const { claim, pv } = await senior.provision();
  expect(junior.stowage.lines.join()).not.toContain('"provisioning"');
  expect(await junior.stowage.metric("stowage_holding_off")).toBe(1);

  await senior.delete(claim);
  await senior.gone(pv);
  await senior.stowage.kill();
  await junior.stowage.working();
});

scenario("Stowage holds off while the old provisioner renews its Endpoints lock", async ({ stage, expect }) => {
  const rig = await stage({ start: false });
  const annotations = () => ({
    "control-plane.alpha.kubernetes.io/leader": JSON.stringify({
      holderIdentity: "old-pod",
      leaseDurationSeconds: 6,
      renewTime: new Date().toISOString(),
    }),
  });
  const metadata = { namespace: rig.namespace, name: rig.name.replace("/", "-"), annotations: annotations() };
  const lock = await rig.api.create({ apiVersion: "v1", kind: "Endpoints", metadata });
  const claim = await rig.claim();
  await rig.start();

  await until("the claim to be told", async () => {
    await rig.patch(lock, { metadata: { annotations: annotations() } });
    return (await rig.events(claim)).find(
      ({ reason, message }) => reason === "HoldingOff" && message.includes("old-pod"),
    );
  });
  expect(rig.sim.requests).toEqual([]);
  await rig.bound(claim);
});

scenario("classes that need CSI are refused until the name gives a legal driver name", async ({ stage, expect }) => {
  const rig = await stage({ backend: "heketi-file", name: `example.org/under_score${Date.now()}` });
  const claim = await rig.claim();
  await rig.event(claim, "ProvisioningFailed", /Set CSI_DRIVER_NAME/);
  await rig.stowage.stop();
  await rig.start({ CSI_DRIVER_NAME: "files.example.org" });
  expect((await rig.bound(claim)).spec.csi.driver).toBe("files.example.org");
});
