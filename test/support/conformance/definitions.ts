// What the suite is told that each back end can do, and which of its specs are not run.
import { until } from "../wait.ts";

const set = (words) => Object.fromEntries(words.split(" ").map((word) => [word, {}]));

const EVERY = "persistence exec multipods controllerExpansion onlineExpansion offlineExpansion";
const CSI = `${EVERY} readWriteOncePod multiplePVsSameID capacity`;
const BLOCK = "block fsGroup nodeExpansion";
const DISK = `${CSI} ${BLOCK} snapshotDataSource pvcDataSource volumeLimits topology`;
const FILE_SYSTEMS = { SupportedFsType: set(" ext3 ext4 xfs"), SupportedMountOption: set("noatime nodev") };

const DRIVERS = {
  ovirt: { can: `${DISK} capReadOnlyMany`, topology: /^stowage.internal.ovirt-data-center$/, ...FILE_SYSTEMS },
  vsphere: { can: DISK, topology: /^(topology.csi.vmware.com|stowage.internal.datastore-)/, ...FILE_SYSTEMS },
  cinder: {
    can: `${DISK} capReadOnlyMany RWX`,
    topology: /^topology.cinder.csi.openstack.org/,
    ...FILE_SYSTEMS,
  },
  "heketi-file": { can: `${CSI} RWX capReadOnlyMany`, SupportedMountOption: set("noatime") },
  "heketi-block": { can: `${EVERY} ${BLOCK}`, ...FILE_SYSTEMS },
};
export const BACK_END_NAMES = Object.keys(DRIVERS);

const SIZES = {
  StressTestOptions: { NumPods: 4, NumRestarts: 3 },
  VolumeSnapshotStressTestOptions: { NumPods: 2, NumSnapshots: 2 },
  VolumeModifyStressTestOptions: { NumPods: 4 },
  // These bounds only show that all claims finish. `npm run bench` measures speed.
  PerformanceTestOptions: {
    ProvisioningOptions: { VolumeSize: "1Gi", Count: 20, ExpectedMetrics: { AvgLatency: 300e9, Throughput: 0.01 } },
  },
};

/** A definition names one class, so each class has its own. Its specs have the class's role in their names. */
export async function definitionsOf(backend, { api, driver, classes }) {
  const { can, topology, ...info } = DRIVERS[backend];
  const TopologyKeys = topology && (await topologyKeysOf(api, topology));
  const Capabilities = Object.fromEntries(can.split(" ").map((name) => [name, true]));
  const sizes = { SupportedSizeRange: { Min: "1Gi" }, MaxFileSize: 100 * 2 ** 20, ...SIZES };
  const roles = ["usual", "immediate", "shared"].filter((role) => classes[role]);
  return roles.map((role) => ({
    StorageClass: { FromExistingClassName: classes[role] },
    SnapshotClass: { FromName: Boolean(Capabilities.snapshotDataSource) },
    VolumeAttributesClass: { FromExistingClassName: classes.attributes },
    DriverInfo: { Name: driver, TestTags: [`[Class: ${role}]`], Capabilities, TopologyKeys, ...sizes, ...info },
  }));
}

/** On vSphere each datastore has a key of its own, so the keys are read from the Nodes. */
function topologyKeysOf(api, pattern) {
  return until("the Nodes' topology labels", async () => {
    const nodes = await api.list("Node");
    const keys = nodes.map(({ metadata }) => Object.keys(metadata.labels).filter((key) => pattern.test(key)));
    return keys.every(({ length }) => length > 0) && keys[0];
  });
}

/** The role of the class that a spec runs with. Some specs need a claim to bind without a pod. */
export function roleFor(spec, { classes }) {
  if (classes.immediate && /performance|volume-modify-stress/.test(spec)) return "immediate";
  if (classes.shared && /ROX mode|single volume from pods on different node/.test(spec)) return "shared";
  return "usual";
}

/** docs/testing.md names each of these. */
const LEFT_OUT = [
  { pattern: /\[Disruptive\]/, reason: "They log in to the nodes with SSH" },
  { pattern: /with any volume data source/, reason: "It pulls a volume populator's images" },
  { pattern: /Pre-provisioned PV|Inline-volume/, reason: "No external driver has these volume types" },
  { pattern: /\[Feature:Windows\]|\(ntfs\)/, reason: "They need Windows nodes" },
  {
    backend: "ovirt",
    pattern: /volume and its clone|snapshottable-stress/,
    reason: "oVirt cannot copy a disk while a running VM has it",
  },
  {
    backend: "cinder",
    pattern: /^(?!.*block volmode).*single volume from pods on different node/,
    reason: "Only a raw Cinder volume can have writers on two nodes",
  },
];

export const whyLeftOut = (backend, spec) =>
  LEFT_OUT.find((rule) => (rule.backend ?? backend) === backend && rule.pattern.test(spec))?.reason;
