// The storage of each back end that the suite tries on two nodes. Each starts two sandboxes, which are its VMs.
import { BACK_ENDS } from "../back-ends.ts";
import { heketiBehind } from "../csi-backends.ts";
import { deviceFolderIn } from "../loop-devices.ts";
import { startLoopDisks } from "../ovirt/loop-disks.ts";
import { startEngine } from "../ovirt/simulator.ts";
import { connectBoxes, startSandbox } from "../sandbox.ts";
import { credentialsOf, OTHER_POLICY, startVcenter } from "../vsphere/simulator.ts";

/** The suite replaces this key where it wants another file system. Some machines cannot grow a mounted ext4. */
const XFS = { "csi.storage.k8s.io/fstype": "xfs" };

async function startBoxes(cleanUps, systemUuids = [undefined, undefined]) {
  const boxes = await Promise.all(systemUuids.map((systemUuid) => startSandbox({ systemUuid })));
  cleanUps.push(...boxes.map((box) => box.stop));
  return boxes.map((box) => ({ ...box, ...deviceFolderIn(box) }));
}

async function startHypervisor(cleanUps, start) {
  const disks = await startLoopDisks({
    byIdFolder: ({ id }) => boxes.find(({ systemUuid }) => systemUuid === id).deviceFolder,
  });
  cleanUps.push(disks.stop);
  const [boxes, sim] = await Promise.all([startBoxes(cleanUps), start(disks.hooks)]);
  for (const [index, box] of boxes.entries()) await sim.addVm({ id: box.systemUuid, name: `vm-${index}` });
  return { boxes, sim };
}

/**
 * Each resolves with `boxes`, `sim`, the Secret's `credentials` and the class's `parameters`. `attributes` are those
 * of a VolumeAttributesClass, and `shared` those of a class whose volumes several nodes can have.
 */
export const STORAGE = {
  async ovirt(cleanUps) {
    const domains = [{ name: "data", profiles: ["gold"] }];
    const { boxes, sim } = await startHypervisor(cleanUps, (hooks) => startEngine({ hooks, domains }));
    cleanUps.push(() => sim.stop());
    const parameters = { storageDomainName: "data", ...XFS };
    return { boxes, sim, credentials: sim.credentials, parameters, attributes: { diskProfileName: "gold" } };
  },

  async vsphere(cleanUps) {
    const { boxes, sim } = await startHypervisor(cleanUps, (hooks) => startVcenter({ hooks }));
    cleanUps.push(sim.close);
    await sim.tag("k8s-zone", "east", 0, "cluster");
    const credentials = credentialsOf(sim, '[Labels]\ntopology-categories = "k8s-zone"');
    const parameters = { datastore: "shared", ...XFS };
    return { boxes, sim, credentials, parameters, attributes: { storagePolicyName: OTHER_POLICY.name } };
  },

  async cinder(cleanUps) {
    const sim = await BACK_ENDS.cinder.start();
    cleanUps.push(sim.close);
    const ids = await Promise.all([0, 1].map(async (index) => (await sim.addVm({ name: `vm-${index}` })).id));
    const boxes = await startBoxes(cleanUps, ids);
    cleanUps.push(...boxes.map((box) => sim.showDevices(box.systemUuid, box.deviceFolder)));
    const credentials = BACK_ENDS.cinder.credentials(sim);
    return { boxes, sim, credentials, parameters: XFS, attributes: { type: "fast" }, shared: { type: "multiattach" } };
  },

  async "heketi-file"(cleanUps) {
    const boxes = await startBoxes(cleanUps);
    const { server: sim, stop } = await heketiBehind(boxes[0]);
    cleanUps.push(stop);
    // Gluster runs on the first node. The second reaches it, and nothing else, over this link.
    await connectBoxes(boxes);
    return { boxes, sim, credentials: { key: sim.key }, parameters: { resturl: sim.url } };
  },
};
