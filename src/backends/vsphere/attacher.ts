// Attaches and detaches. Whatever vCenter would refuse is checked first, so that its task console shows no failed task.
import { Failure } from "../../base/failure.ts";
import type { Attacher, AttachmentCall, AttachmentTarget, Call, Machine, PublishContext } from "../backend.ts";
import { deviceFor, namesOfDevice, type DiskChange, type DiskIdentity } from "./devices.ts";
import { ignoring } from "./faults.ts";
import { machineIdsOf, parseFile, wwnOf } from "./identity.ts";
import type { Inventory } from "./inventory.ts";
import { setKeepAfterDeleteVm, warnIfPolicyLost } from "./keep.ts";
import { profileOf } from "./policies.ts";
import { checkGone, requireDisk, requireGone, requireNoVmSnapshot, requireOutsideSnapshots } from "./proofs.ts";
import { aliasesOf, type Disk } from "./resources.ts";
import { describeVms, machineOf, type Vm } from "./vms.ts";

/** VMware's node plugin requires this key, so with it the two plugins can be swapped one node at a time. */
const VOLUME_TYPE = "vSphere CNS Block Volume";

export function createAttacher(inventory: Inventory): Attacher {
  return {
    machineIdsOf,
    async machine(machineId, call) {
      const vm = await inventory.vms.withUuid(machineId, call);
      return vm && machineOf(vm);
    },
    machines: (call) => inventory.vms.list(call),
    wasDeleted: (target, call) => wasDeleted(inventory, target, call),
    aliasesOf: (volumeId, call) => findAliases(inventory, volumeId, call),
    requireGone: (volume, call) => requireGone(inventory, volume, call),
    holders: (volumeId, call) => holders(inventory, volumeId, call),
    attach: (volumeId, machineId, call) => attach(inventory, volumeId, machineId, call),
    detach: (volumeId, machineId, call) => detach(inventory, volumeId, machineId, call),
  };
}

/** What the id alone says about a disk. That finds it on a VM even while its datastore is out of reach. */
function identityOf(id: string): DiskIdentity {
  return parseFile(id) ? { path: id } : { firstClassId: id };
}

async function findAliases({ disks, vms }: Inventory, id: string, call: Call): Promise<string[]> {
  const disk = await disks.get(id, call);
  if (disk) return aliasesOf(disk);
  const devices = (await vms.holdersOf(identityOf(id), call)).map((vm) => deviceFor(identityOf(id), vm.devices));
  return devices.flatMap((device) => (device ? namesOfDevice(device) : []));
}

async function holders(inventory: Inventory, id: string, call: Call): Promise<Machine[] | undefined> {
  const disk = await inventory.disks.get(id, call);
  const found = await holdersOf(inventory, disk ?? identityOf(id), call);
  const mayExist = disk || found.length > 0 || (await checkGone(inventory, id, undefined, call));
  return mayExist ? found : undefined;
}

/** When no visible VM has the disk, vCenter's own record of its consumers may still name a hidden one. */
async function holdersOf(
  { vms }: Inventory,
  disk: DiskIdentity & Partial<Pick<Disk, "consumers">>,
  call: Call,
): Promise<Machine[]> {
  const visible = await vms.holdersOf(disk, call);
  if (visible.length > 0) return visible.map(machineOf);
  const hidden = await vms.hiddenAmong(disk.consumers ?? [], call);
  return hidden.map((id) => ({ id, name: id, power: "busy", status: "not visible to this user" }));
}

/**
 * A search by UUID misses a hidden VM just as it does a deleted one, so the VM is asked for by its handle. Handles mean
 * nothing in another vCenter, which is why the disk has to be visible too.
 */
async function wasDeleted(inventory: Inventory, target: AttachmentTarget, call: Call): Promise<boolean> {
  if (!target.machineHandle || !(await inventory.vms.wasDeleted(target.machineHandle, call))) return false;
  const disk = await inventory.disks.get(target.volumeId, call);
  return disk !== undefined && (await inventory.vms.hiddenAmong(disk.consumers, call)).length === 0;
}

async function attach(
  inventory: Inventory,
  id: string,
  machineId: string,
  call: AttachmentCall,
): Promise<PublishContext> {
  const noVm = new Failure("NotFound", `vCenter shows this user no VM with the UUID ${machineId}`, {
    fix: "Check that the node is a VM of this vCenter, and that the Secret's user may see it.",
  });
  const target = await inventory.vms.withUuid(machineId, call);
  if (!target) throw noVm;
  if (target.misconfiguration) throw target.misconfiguration;

  let planned: { disk: Disk; policyId?: string } | undefined;
  const plan = async (vm: Vm): Promise<DiskChange | undefined> => {
    // The disk is read just before the reconfigure, because a snapshot or a move changes its path.
    const disk = await requireDisk(inventory, id, call);
    planned = { disk };
    if (deviceFor(disk, vm.devices)) {
      // vCenter may refuse the flag for a disk that is attached. That disk gets it before its next attach.
      await setKeepAfterDeleteVm(inventory, disk, call).catch(ignoring("InvalidState"));
      return undefined;
    }
    const [policyId] = await Promise.all([
      inventory.policies.idToKeep(disk, call),
      requireUnheld(inventory, disk, call),
      requireNoVmSnapshot(inventory, disk, "attached", call),
      requireSuitable(inventory, disk, vm, call),
    ]);
    await setKeepAfterDeleteVm(inventory, disk, call);
    planned = { disk, policyId };
    return { operation: "add", disk, profile: profileOf(policyId) };
  };
  const changed = await inventory.reconfigurer.apply(target, { plan, confirm: call.confirm }, call);
  if (!changed || !planned) throw noVm;
  await warnIfPolicyLost(inventory, planned.disk, planned.policyId, call);
  const uuid = deviceFor(planned.disk, changed.devices)?.backing?.uuid;
  if (uuid) return { diskUUID: wwnOf(uuid), type: VOLUME_TYPE };
  throw new Failure("BadReply", `vCenter shows no UUID for disk ${id} on VM ${changed.name}`, {
    fix: "Stowage tries again. If this lasts, look at the VM's disks in vCenter.",
    outcome: "unknown-delivered",
  });
}

async function requireUnheld(inventory: Inventory, disk: Disk, call: Call): Promise<void> {
  const others = await holdersOf(inventory, disk, call);
  if (others.length === 0) return;
  throw new Failure("InUse", `disk ${disk.name} is attached to ${describeVms(others)}`, {
    fix: "Stop what uses it there, or remove it from that VM and keep its files. The attach then goes ahead.",
  });
}

async function requireSuitable({ datastores }: Inventory, disk: Disk, vm: Vm, call: Call): Promise<void> {
  if (disk.tracksChanges && !vm.tracksChanges) {
    throw new Failure("Refused", `disk ${disk.name} has changed block tracking on, and VM ${vm.name} has it off`, {
      fix: "Backup software turns it on. Set ctkEnabled = TRUE on all the nodes' VMs, or clear it on the disk.",
    });
  }
  const datastore = (await datastores.all(call)).find(({ url }) => url === disk.datastore.url);
  if (vm.power === "busy" || datastore?.hosts.get(vm.host?.id ?? "")) return;
  throw new Failure(
    "Refused",
    `the host of VM ${vm.name} cannot reach datastore ${disk.datastore.name}, which has disk ${disk.name}`,
    {
      fix: "Mount the datastore on that host, move the disk to a shared datastore, or keep the pod off that node.",
    },
  );
}

async function detach(inventory: Inventory, id: string, machineId: string, call: AttachmentCall): Promise<void> {
  const holder = await inventory.vms.withUuid(machineId, call);
  if (!holder) {
    const hidden = (await holders(inventory, id, call))?.find((one) => one.id === machineId);
    if (!hidden) return;
    throw new Failure("NotFound", `disk ${id} is attached to ${describeVms([hidden])}`, {
      fix: "Check that the Secret's user may see that VM.",
    });
  }
  const plan = async (vm: Vm): Promise<DiskChange | undefined> => {
    const device =
      deviceFor(identityOf(id), vm.devices) ?? deviceFor((await inventory.disks.get(id, call)) ?? {}, vm.devices);
    if (!device) return undefined;
    requireOutsideSnapshots(vm, device, "detached");
    return { operation: "remove", device };
  };
  await inventory.reconfigurer.apply(holder, { plan, confirm: call.confirm }, call);
}
