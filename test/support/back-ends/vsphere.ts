import { credentialsOf, OTHER_POLICY, startVcenter } from "../vsphere/simulator.ts";
import { methodOf } from "../vsphere/wire.ts";

/** Every other call is a login, a poll of all pending tasks, or a read of the inventory. */
const ABOUT_ONE_DISK = /_Task$|ControlFlags$|^Retrieve(VStorageObject|SnapshotInfo)$/;

export default {
  start: startVcenter,
  credentials: (sim) => credentialsOf(sim),
  parameters: (_, secret) => ({ datastore: "shared", secretName: secret.name, secretNamespace: secret.namespace }),
  title: "VMware's vCenter simulator",
  servesTls: true,
  nodeSpec: ({ id }) => ({ providerID: `vsphere://${id}` }),
  powerOff: (sim, vm) => sim.setVmStatus(vm.id, "down"),
  powerOn: (sim, vm) => sim.setVmStatus(vm.id, "up"),
  gib: 2 ** 30,
  joinsChanges: true,
  landmarks: {
    create: /^CreateDisk_Task$/,
    delete: /^DeleteVStorageObject_Task$/,
    expand: /^ExtendDisk_Task$/,
    modify: /^UpdateVStorageObjectPolicy_Task$/,
    attach: /^ReconfigVM_Task$/,
    detach: /^ReconfigVM_Task$/,
  },
  copyLandmarks: {
    snapshot: /^VStorageObjectCreateSnapshot_Task$/,
    "delete snapshot": /^DeleteSnapshot_Task$/,
    restore: /^CreateDiskFromSnapshot_Task$/,
    clone: /^CloneVStorageObject_Task$/,
  },
  addAttribute: () => ({ parameters: { storagePolicyName: OTHER_POLICY.name }, shown: { policy: OTHER_POLICY.id } }),
  describeCall({ body }) {
    const label = methodOf(body);
    return { label, isWrite: /_Task$|ControlFlags$/.test(label), isShared: !ABOUT_ONE_DISK.test(label) };
  },
  // A disk's id first shows in a shared poll.
  idsOf: (sim, { uid }) => sim.history.filter(({ name }) => name.endsWith(uid)).map(({ id }) => id),
  plantLookalike: (sim, { metadata }) => sim.plant({ name: `stowage-ffffffff-${metadata.uid}` }),
  armFaults(sim) {
    sim.dropTokens();
    for (const method of ["CreateDisk_Task", "DeleteVStorageObject_Task", "ReconfigVM_Task"]) {
      sim.inject({ method, jobFault: "HostCommunication", jobError: "The host did not answer." });
    }
  },
};
