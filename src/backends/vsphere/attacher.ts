// Everything that vCenter would refuse is looked for first, so that its task console shows no failure.
import { Failure } from "../../base/failure.ts";
import type { Attacher, AttachmentCall, Call, Machine, PublishContext } from "../backend.ts";
import { deviceFor, type DiskChange, type DiskIdentity } from "./devices.ts";
import { machineIdsOf, parseFile, wwnOf } from "./identity.ts";
import type { Inventory } from "./inventory.ts";
import { checkGone, requireDisk, requireOutsideSnapshots } from "./proofs.ts";
import type { Disk } from "./resources.ts";
import { describeVms, machineOf, type Vm } from "./vms.ts";

/** VMware's node plugin wants this too, which lets the two be swapped one node at a time. */
const VOLUME_TYPE = "vSphere CNS Block Volume";

export function createAttacher(inventory: Inventory): Attacher {
  return {
    machineIdsOf,
    async machine(machineId, call) {
      const vm = await inventory.vms.withUuid(machineId, call);
      return vm && machineOf(vm);
    },
    holders: (volumeId, call) => holders(inventory, volumeId, call),
    attach: (volumeId, machineId, call) => attach(inventory, volumeId, machineId, call),
    detach: (volumeId, machineId, call) => detach(inventory, volumeId, machineId, call),
  };
}

/** A VM still lists a disk whose datastore is out of reach. */
function identityOf(id: string): DiskIdentity {
  return parseFile(id) ? { path: id } : { firstClassId: id };
}

async function holders(inventory: Inventory, id: string, call: Call): Promise<Machine[] | undefined> {
  const disk = await inventory.disks.get(id, call);
  const vms = await inventory.vms.holdersOf(disk ?? identityOf(id), call);
  const mayExist = disk || vms.length > 0 || (await checkGone(inventory, id, undefined, call));
  return mayExist ? vms.map(machineOf) : undefined;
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

  let identity = identityOf(id);
  const plan = async (vm: Vm): Promise<DiskChange | undefined> => {
    // Read only now, since a snapshot or a move changes the path.
    const disk = (identity = await requireDisk(inventory, id, call));
    if (deviceFor(disk, vm.devices)) return undefined;
    await Promise.all([requireUnheld(inventory, disk, call), requireSuitable(inventory, disk, vm, call)]);
    return { operation: "add", path: disk.path, bytes: disk.bytes };
  };
  const changed = await inventory.reconfigurer.apply(target, { plan, confirm: call.confirm }, call);
  if (!changed) throw noVm;
  const uuid = deviceFor(identity, changed.devices)?.backing?.uuid;
  if (uuid) return { diskUUID: wwnOf(uuid), type: VOLUME_TYPE };
  throw new Failure("BadReply", `vCenter shows no UUID for disk ${id} on VM ${changed.name}`, {
    fix: "Stowage tries again. If this lasts, look at the VM's disks in vCenter.",
    outcome: "unknown-delivered",
  });
}

async function requireUnheld({ vms }: Inventory, disk: Disk, call: Call): Promise<void> {
  const others = await vms.holdersOf(disk, call);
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
  if (!holder) return;
  const plan = async (vm: Vm): Promise<DiskChange | undefined> => {
    const device =
      deviceFor(identityOf(id), vm.devices) ?? deviceFor((await inventory.disks.get(id, call)) ?? {}, vm.devices);
    if (!device) return undefined;
    requireOutsideSnapshots(vm, device, "detached");
    return { operation: "remove", device };
  };
  await inventory.reconfigurer.apply(holder, { plan, confirm: call.confirm }, call);
}
