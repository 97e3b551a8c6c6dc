// Group snapshots are refused. The objects are Kubernetes' own snapshot-controller's.
import { unique } from "../support/rig.ts";
import { scenario, useOwnControlPlane } from "../support/scenario.ts";
import { startSnapshotController } from "../support/snapshot-controller.ts";
import { driverOf } from "../support/snapshots.ts";
import { until } from "../support/wait.ts";

useOwnControlPlane((info) => startSnapshotController(info, { withGroups: true }));

const GROUP = "groupsnapshot.storage.k8s.io";
const REFUSAL = /has no group snapshots.*take a VolumeSnapshot of each claim/;

scenario("a group snapshot is told why not, in a beta API too, and can be deleted", async ({ stage, expect }) => {
  const rig = await stage({ backend: "ovirt" });
  const create = (version, kind, metadata, fields) => {
    const path = `/apis/${GROUP}/${version}/${metadata.namespace ? `namespaces/${metadata.namespace}/` : ""}${kind.toLowerCase()}${kind.endsWith("s") ? "es" : "s"}`;
    const object = { apiVersion: `${GROUP}/${version}`, kind, metadata, ...fields };
    return rig.api.request("POST", path, object).then((made) => ({ made, path: `${path}/${metadata.name}` }));
  };
  const refused = ({ path }) =>
    until("the refusal", async () => REFUSAL.test((await rig.api.request("GET", path)).status?.error?.message ?? ""));
  const [name, labels] = [unique("group"), { app: "db" }];
  const terms = { driver: driverOf(rig), deletionPolicy: "Delete" };
  await create("v1", "VolumeGroupSnapshotClass", { name }, terms);
  await Promise.all([1, 2].map(() => rig.provision({ metadata: { labels } })));

  const spec = { volumeGroupSnapshotClassName: name, source: { selector: { matchLabels: labels } } };
  const group = await create("v1", "VolumeGroupSnapshot", { namespace: rig.tenant, name }, { spec });
  await refused(group);
  await rig.event(group.made, "GroupSnapshotCreationFailed", REFUSAL);
  await rig.api.request("DELETE", group.path);
  const countOf = async (plural) => (await rig.api.request("GET", `/apis/${GROUP}/v1/${plural}`)).items.length;
  for (const plural of ["volumegroupsnapshotcontents", "volumegroupsnapshots"])
    await until(`the ${plural} to go`, async () => (await countOf(plural)) === 0);
  expect(rig.sim.snapshots()).toEqual([]);

  await rig.stowage.stop();
  for (const plural of ["volumegroupsnapshotcontents", "volumegroupsnapshots", "volumegroupsnapshotclasses"]) {
    const path = `/apis/apiextensions.k8s.io/v1/customresourcedefinitions/${plural}.${GROUP}`;
    const withoutV1 = [{ op: "replace", path: "/spec/versions/0/served", value: false }];
    await rig.api.request("PATCH", path, withoutV1, "application/json-patch+json");
  }
  await until("v1 to leave discovery", async () => {
    const { versions } = (await rig.api.request("GET", "/apis")).groups.find((one) => one.name === GROUP);
    return versions.every(({ version }) => version !== "v1");
  });
  await rig.start();
  const content = {
    ...terms,
    source: { volumeHandles: ["a"] },
    volumeGroupSnapshotRef: { namespace: rig.tenant, name },
  };
  await refused(await create("v1beta2", "VolumeGroupSnapshotContent", { name }, { spec: content }));
});

scenario("a replica that may not read group snapshots is ready, and says so on its Lease", async ({ stage }) => {
  const isKept = ({ apiGroups }) => !apiGroups.includes(GROUP);
  const rig = await stage({ rbac: (objects) => objects.map((one) => ({ ...one, rules: one.rules?.filter(isKept) })) });
  await rig.event(await rig.lease(), "MissingPermission", /list volumegroupsnapshotcontents/);
});
