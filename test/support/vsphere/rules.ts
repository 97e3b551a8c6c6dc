// What vCenter refuses and its simulator accepts. Each rule throws a `Refusal`, or gives what to note after success.
import { encodeRequest } from "../../../src/backends/vsphere/xml.ts";
import { many } from "./vcsim.ts";
import { Refusal } from "./wire.ts";

const MIB = 2 ** 20;
const LARGEST_DISK = 62 * 2 ** 40;
const isScsiController = ({ $type }) => /SCSIController$|Logic(SAS)?Controller$/.test($type);
const CONFIG = "VirtualMachine.Config.";
const xmlReply = (namespace, method, fields = {}) => ({
  status: 200,
  headers: { "content-type": "text/xml" },
  text: encodeRequest(namespace, `${method}Response`, fields),
});

/** As the reference of ReconfigVM_Task lists them. */
function privilegesFor({ operation, device }, present) {
  if (device.$type !== "VirtualDisk") return ["AddRemoveDevice"];
  if (operation !== "edit") return [operation === "add" ? "AddExistingDisk" : "RemoveDisk"];
  return +device.capacityInKB > +present.capacityInKB ? ["EditDevice", "DiskExtend"] : ["EditDevice"];
}

function refuseIf(condition, type, message, fields) {
  if (condition) throw new Refusal(type, message, fields);
}

export function rulesFor(vcsim, inventory, vcenter) {
  function usableDatastore(ref) {
    const datastore = inventory.datastore(ref);
    refuseIf(!datastore, "ManagedObjectNotFound", "The object has already been deleted.");
    refuseIf(!datastore.accessible, "InaccessibleDatastore", `Datastore '${datastore.name}' is not accessible.`);
    refuseIf(datastore.isForbidden, "NoPermission", "Permission to perform this operation was denied.", {
      privilegeId: "Datastore.FileManagement",
    });
    return datastore;
  }

  function firstClassDisk({ id, datastore }) {
    const disk = inventory.disks.get(id.id);
    refuseIf(disk?.datastore !== usableDatastore(datastore), "NotFound", "The object or item could not be found.");
    return disk;
  }

  function refuseWithout(privilegeId, { lacks = [] }) {
    const message = "Permission to perform this operation was denied.";
    refuseIf(lacks.includes(privilegeId), "NoPermission", message, { privilegeId });
  }

  const isLocked = (disk) => disk.holders.some((id) => inventory.vm(id).status !== "down");

  /** A request's own format comes before its policy's. */
  function formatOf(backingSpec, profile) {
    return backingSpec.provisioningType ?? vcenter.policyFormats[profile?.profileId] ?? "thin";
  }

  function refuseUnlessIdle(disk) {
    const message = "The operation is not allowed in the current state.";
    refuseIf(disk.holders.length > 0 || disk.snapshots > 0, "InvalidState", message);
  }

  function refuseWithoutRoom(datastore, format, bytes) {
    const message = `Insufficient disk space on datastore '${datastore.name}'.`;
    refuseIf(format !== "thin" && bytes > datastore.freeSpace, "NoDiskSpace", message);
  }

  function checkDeviceChange(vm, devices, { operation, fileOperation, device }, deviceIndex) {
    const invalidIf = (condition) =>
      refuseIf(condition, "InvalidDeviceSpec", `Invalid configuration for device '${deviceIndex}'.`, { deviceIndex });
    // vCenter would obey, and replace or destroy the disk's data. No test may get that far.
    invalidIf(fileOperation);
    const present = devices.find(({ key }) => key === device.key);
    invalidIf(operation === "add" ? present || device.key >= 0 : !present);
    for (const privilege of privilegesFor({ operation, device }, present)) refuseWithout(CONFIG + privilege, vm);
    if (operation !== "add") {
      invalidIf(vm.inSnapshot?.some(({ key }) => key === device.key));
      if (operation === "remove") return devices.filter((other) => other !== present);
      invalidIf(+device.capacityInKB < +present.capacityInKB || device.capacityInBytes / 1024 !== +device.capacityInKB);
      invalidIf(["controllerKey", "unitNumber"].some((field) => device[field] !== present[field]));
      invalidIf(["fileName", "diskMode"].some((field) => device.backing[field] !== present.backing[field]));
      const { datastore, format = "thin", snapshots, size } = inventory.diskAt(device.backing.fileName);
      invalidIf(snapshots > 0 && device.capacityInBytes > size);
      refuseWithoutRoom(datastore, format, device.capacityInBytes - size);
      return devices;
    }
    if (isScsiController(device)) {
      const buses = devices.filter(isScsiController).map(({ busNumber }) => busNumber);
      invalidIf(device.busNumber > 3 || buses.includes(device.busNumber));
      return [...devices, device];
    }
    const { controllerKey, unitNumber, backing } = device;
    invalidIf(!devices.some((other) => other.key === controllerKey && isScsiController(other)));
    invalidIf(!(unitNumber >= 0 && unitNumber <= 15) || unitNumber === "7");
    invalidIf(devices.some((other) => other.controllerKey === controllerKey && other.unitNumber === unitNumber));
    invalidIf(devices.some((other) => other.backing?.fileName === backing.fileName));
    const disk = inventory.diskAt(backing.fileName);
    refuseIf(!disk, "FileNotFound", `File ${backing.fileName} was not found`);
    invalidIf(!usableDatastore(disk.datastore.ref).hosts.includes(vm.host));
    refuseIf(
      vm.status === "up" && isLocked(disk),
      "GenericVmConfigFault",
      `Failed to add disk scsi:${unitNumber}. Failed to lock the file`,
    );
    const isTracked = disk.config?.changedBlockTrackingEnabled && !vm.tracksChanges;
    refuseIf(isTracked, "GenericVmConfigFault", "Cannot attach a CBT enabled disk to a CBT disabled VM");
    return [...devices, device];
  }

  /** The simulator has neither restore nor clone, so it is asked for a new disk in their place. */
  function copyOf(source, { name, backingSpec, profile, keepAfterDeleteVm = "false" }, dataOf = source.id) {
    const format = backingSpec ? formatOf(backingSpec, profile) : (source.format ?? "thin");
    const datastore = backingSpec ? usableDatastore(backingSpec.datastore) : source.datastore;
    refuseWithoutRoom(datastore, format, source.size);
    const backing = { $type: "VslmCreateSpecDiskFileBackingSpec", datastore: datastore.ref, provisioningType: format };
    const spec = { name, keepAfterDeleteVm, backingSpec: backing, capacityInMB: source.size / MIB };
    const instead = encodeRequest("urn:vim25", "CreateDisk_Task", { _this: vcsim.content.vStorageObjectManager, spec });
    const facts = { format, policy: profile?.profileId, keepAfterDeleteVm, sourceId: source.id };
    const note = (result) => inventory.noteDisk("created", result, facts, dataOf);
    return Object.assign(note, { instead });
  }

  /**
   * With no profile "the default behavior will apply", which is taken at its worst: the disk loses its policy. A test
   * sets `keepsPolicy` on a disk for which a change is to be lost without a fault.
   */
  function notePolicy(disk, profile) {
    if (!disk.keepsPolicy) disk.policy = profile?.profileId;
  }

  function snapshotOf(request) {
    const snapshot = inventory.snapshots.get(`${firstClassDisk(request).id}+${request.snapshotId.id}`);
    refuseIf(!snapshot, "NotFound", "The object or item could not be found.");
    return snapshot;
  }

  return {
    /** These have the restrictions of a VM's snapshots, which leave independent disks out. */
    VStorageObjectCreateSnapshot_Task(request) {
      const disk = firstClassDisk(request);
      const isIndependent = disk.holders.length > 0 && disk.mode.startsWith("independent");
      refuseIf(isIndependent, "InvalidState", "Snapshots are not supported for independent disks.");
      return ({ id }) => inventory.noteSnapshot(disk, { id: `${disk.id}+${id}`, name: request.description });
    },

    DeleteSnapshot_Task(request) {
      const snapshot = snapshotOf(request);
      return () => inventory.noteSnapshotGone(snapshot);
    },

    CreateDiskFromSnapshot_Task(request) {
      const { id, sourceId } = snapshotOf(request);
      return copyOf(inventory.disks.get(sourceId), request, id);
    },

    CloneVStorageObject_Task(request) {
      const disk = firstClassDisk(request);
      refuseIf(isLocked(disk), "FileLocked", `Unable to access file ${disk.path} since it is locked`);
      return copyOf(disk, request.spec);
    },

    async setControlFlags(request) {
      const disk = firstClassDisk(request);
      refuseIf(
        request.controlFlags !== "keepAfterDeleteVm",
        "InvalidArgument",
        "A specified parameter was not correct.",
      );
      await inventory.setDisk(disk.id, { keepAfterDeleteVm: true });
      disk.keepAfterDeleteVm = "true";
      return xmlReply("urn:vim25", "SetVStorageObjectControlFlags");
    },

    /** The simulator lacks it. */
    async renameDisk(request) {
      refuseIf(request.name.length > 80, "InvalidArgument", "A specified parameter was not correct: name");
      await inventory.setDisk(firstClassDisk(request).id, { name: request.name });
      firstClassDisk(request).fullName = request.name;
      return xmlReply("urn:vim25", "RenameVStorageObject");
    },

    /** The simulator grants everything. A test lists privileges in the `lacks` of a VM or a datastore. */
    userPrivileges({ entities, userName, privId }) {
      const returnval = many(entities).map((entity) => {
        const { lacks = [] } = inventory.vms.get(entity.id) ?? inventory.datastore(entity);
        return { entity, privAvailability: many(privId).map((id) => ({ privId: id, isGranted: !lacks.includes(id) })) };
      });
      // VMware's driver notes that vCenter gives no answer for a user who is named without a domain.
      return xmlReply("urn:vim25", "HasUserPrivilegeOnEntities", /[@\\]/.test(userName) ? { returnval } : {});
    },

    ListVStorageObject: ({ datastore }) => void usableDatastore(datastore),
    RetrieveVStorageObject: ({ datastore }) => void usableDatastore(datastore),

    CreateDisk_Task({ spec: { name, backingSpec, capacityInMB, profile, keepAfterDeleteVm } }) {
      const datastore = usableDatastore(backingSpec.datastore);
      const format = formatOf(backingSpec, profile);
      const bytes = capacityInMB * MIB;
      const isInvalid = name.length > 80 || backingSpec.path || bytes <= 0 || bytes > LARGEST_DISK;
      refuseIf(isInvalid, "InvalidArgument", "A specified parameter was not correct: spec");
      refuseIf(datastore.maintenanceMode === "inMaintenance", "InvalidState", "The datastore is in maintenance mode.");
      refuseWithoutRoom(datastore, format, bytes);
      return (result) =>
        inventory.noteDisk("created", result, { format, policy: profile?.profileId, keepAfterDeleteVm });
    },

    ExtendDisk_Task(request) {
      const [disk, size] = [firstClassDisk(request), request.newCapacityInMB * MIB];
      refuseUnlessIdle(disk);
      refuseIf(size < disk.size || size > LARGEST_DISK, "InvalidArgument", "A specified parameter was not correct.");
      refuseWithoutRoom(disk.datastore, disk.format ?? "thin", size - disk.size);
      return () => inventory.noteSize(disk, size);
    },

    /** The simulator lacks it, so the note is the whole change. */
    UpdateVStorageObjectPolicy_Task(request) {
      const disk = firstClassDisk(request);
      refuseIf(disk.holders.length > 0, "InvalidState", "The operation is not allowed in the current state.");
      return Object.assign(() => notePolicy(disk, request.profile), { isWhole: true });
    },

    DeleteVStorageObject_Task(request) {
      const disk = firstClassDisk(request);
      refuseUnlessIdle(disk);
      return () => inventory.noteGone("deleted", disk);
    },

    DeleteVirtualDisk_Task({ name, datacenter }) {
      const disk = inventory.diskAt(name);
      refuseIf(!datacenter, "InvalidArgument", "A specified parameter was not correct: datacenter");
      refuseIf(!disk, "FileNotFound", `File ${name} was not found`);
      refuseIf(disk.holders.length > 0, "FileLocked", `Unable to access file ${name} since it is locked`);
      return () => inventory.noteGone("deleted", disk);
    },

    async ReconfigVM_Task({ _this, spec }) {
      const vm = inventory.vms.get(_this.id);
      refuseIf(!vm, "ManagedObjectNotFound", "The object has already been deleted.");
      refuseIf(vm.status === "disconnected", "HostNotConnected", "Unable to communicate with the remote host.");
      refuseIf(vm.status === "suspended", "InvalidPowerState", "Not allowed in the current state (Suspended).");
      const { "config.changeVersion": version } = await vcsim.read(_this, "config.changeVersion");
      const isStale = spec.changeVersion !== undefined && spec.changeVersion !== version;
      refuseIf(isStale, "ConcurrentAccess", "Cannot complete operation due to concurrent modification.");
      many(spec.deviceChange).reduce(
        (devices, change, index) => checkDeviceChange(vm, devices, change, index),
        await inventory.devices(vm),
      );
      return async () => {
        for (const { operation, device, profile } of many(spec.deviceChange)) {
          if (device.backing && operation !== "remove") notePolicy(inventory.diskAt(device.backing.fileName), profile);
        }
        await inventory.noteDevices(vm, await inventory.devices(vm), { isByClient: true });
      };
    },

    /** The simulator has no permissions, so what it says of a hidden VM is taken out of its replies. */
    amendVisibility(text) {
      const hidden = [...inventory.vms.values()].filter(({ isHidden }) => isHidden).map(({ ref }) => ref.id);
      if (hidden.length === 0) return text;
      const mention = /<objects><obj[^>]*>([^<]*)<.*?<\/objects>|<returnval[^>]*>([^<]*)<\/returnval>/gs;
      return text.replace(mention, (whole, object, found) => (hidden.includes(object ?? found) ? "" : whole));
    },

    /** The simulator finds every datastore compatible with every policy. */
    amendCompatibility({ profile }, text) {
      const suits = (hubId) =>
        vcenter.policyDatastores[profile.uniqueId]?.includes(inventory.datastore({ id: hubId }).name);
      const error = `<error><fault xsi:type="PbmPropertyMismatchFault"/><localizedMessage>Mismatch</localizedMessage></error>`;
      return text.replace(/<hubId>(.*?)<\/hubId><\/hub>/g, (hub, id) => (suits(id) ? hub : hub + error));
    },

    /** The simulator knows no disk's policy. */
    associatedProfile({ entity: { objectType, key } }) {
      refuseWithout("StorageProfile.View", vcenter);
      const uniqueId = objectType === "virtualDiskUUID" && inventory.disks.get(key)?.policy;
      return xmlReply("urn:pbm", "PbmQueryAssociatedProfile", uniqueId ? { returnval: { uniqueId } } : {});
    },

    /**
     * After a snapshot, vCenter shows a disk's delta file, whose parent is its first file. A test sets `deltaPath`, or
     * the `keyId` of a disk that is to be encrypted.
     */
    amendBacking({ id }, text) {
      const { path, deltaPath, keyId } = inventory.disks.get(id.id) ?? {};
      const file = `<filePath>${path}</filePath>`;
      const chain = deltaPath ? `<filePath>${deltaPath}</filePath><parent>${file}</parent>` : file;
      return text.replace(file, () => chain + (keyId ? `<keyId><keyId>${keyId}</keyId></keyId>` : ""));
    },

    /** vCenter fills in a first-class disk's id and size when it is attached. The simulator keeps what it is sent. */
    amendDevices: (text) =>
      text.replace(/<fileName>([^<]*)<\/fileName>.*?(?=<\/device>)/g, (device, path) => {
        const disk = inventory.diskAt(
          path.replace(/&(lt|gt|amp);/g, (_, name) => ({ lt: "<", gt: ">", amp: "&" })[name]),
        );
        if (!disk) return device;
        const sized = device.replace("<capacityInKB>0<", `<capacityInKB>${disk.size / 1024}<`);
        return disk.isPlain || sized.includes("<vDiskId>") ? sized : `${sized}<vDiskId><id>${disk.id}</id></vDiskId>`;
      }),
  };
}
