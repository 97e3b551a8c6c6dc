// What an administrator does in vCenter, behind Stowage's back, and the record of what is there.
import { randomUUID } from "node:crypto";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { asText, many } from "./vcsim.ts";

const MIB = 2 ** 20;
const POWER = { up: "poweredOn", down: "poweredOff", suspended: "suspended" };

export class Inventory {
  #vcsim;
  #hooks;
  #categories = {};
  /** Hosts 0 and 1 are in the datacenter DC0, and hosts 2 and 3 in DC1. */
  hosts = [];
  datastores = [];
  vms = new Map();
  /** By id, or by path for a plain VMDK. */
  disks = new Map();
  /** Those that a client has made, by `disk+snapshot`. */
  snapshots = new Map();
  history = [];

  constructor(vcsim, hooks) {
    this.#vcsim = vcsim;
    this.#hooks = hooks;
  }

  async build(datastores) {
    const { read, content } = this.#vcsim;
    for (const datacenter of (await read(content.rootFolder, "childEntity")).childEntity) {
      const { hostFolder, vmFolder } = await read(datacenter, "hostFolder", "vmFolder");
      const [cluster] = (await read(hostFolder, "childEntity")).childEntity;
      const { host, resourcePool } = await read(cluster, "host", "resourcePool");
      this.hosts.push(...host.map((ref) => ({ ref, cluster, datacenter, vmFolder, resourcePool })));
    }
    for (const datastore of datastores) await this.addDatastore(datastore);
  }

  async addDatastore({ name, hosts = [0, 1], ...summary }) {
    const volume = randomUUID();
    const path = join(this.#vcsim.folder, volume);
    for (const folder of ["fcd", "kubevols"]) mkdirSync(join(path, folder), { recursive: true });
    let ref;
    for (const host of hosts) {
      const { configManager } = await this.#vcsim.read(this.hosts[host].ref, "configManager");
      const added = await this.#vcsim.call("CreateLocalDatastore", configManager.datastoreSystem, { name, path });
      ref ??= added;
    }
    const { datacenter } = this.hosts[hosts[0]];
    const datastore = { ref, name, hosts, datacenter, path, url: `ds:///vmfs/volumes/${volume}/` };
    this.datastores.push(datastore);
    await this.setDatastore(datastore, { accessible: true, freeSpace: 2 ** 40, ...summary });
    return datastore;
  }

  datastore(which = this.datastores[0]) {
    return this.datastores.find((one) => one === which || one.name === which || one.ref.id === which.id);
  }

  /** Takes `freeSpace`, `accessible` and `maintenanceMode`. */
  async setDatastore(which, summary) {
    const datastore = Object.assign(this.datastore(which), summary);
    await this.#vcsim.control("state", datastore.ref, { set: summary });
  }

  async addVm({ id = randomUUID(), name = `vm-${randomUUID().slice(0, 8)}`, status = "up", ...options } = {}) {
    const { host = 0, enableUuid = true } = options;
    const { ref: hostRef, vmFolder, resourcePool } = this.hosts[host];
    const home = `[${this.datastores.find(({ hosts }) => hosts.includes(host)).name}]`;
    const controller = { $type: "ParaVirtualSCSIController", key: 1000, busNumber: 0, sharedBus: "noSharing" };
    const backing = { $type: "VirtualDiskFlatVer2BackingInfo", fileName: home, diskMode: "persistent" };
    const boot = { $type: "VirtualDisk", key: 2000, backing, controllerKey: 1000, unitNumber: 0, capacityInKB: 1024 };
    const config = {
      name,
      uuid: id.toLowerCase(),
      guestId: "otherGuest",
      files: { vmPathName: home },
      deviceChange: [
        { operation: "add", device: controller },
        { operation: "add", fileOperation: "create", device: boot },
      ],
    };
    const ref = await this.#vcsim.run("CreateVM_Task", vmFolder, { config, pool: resourcePool, host: hostRef });
    const vm = { id: config.uuid, name, ref, host };
    this.vms.set(ref.id, vm);
    if (enableUuid) await this.enableUuid(vm);
    await this.setVmStatus(vm, status);
    return vm;
  }

  vm(which) {
    return [...this.vms.values()].find((vm) => vm === which || vm.id === which.toLowerCase?.());
  }

  reconfigure(vm, spec) {
    return this.#vcsim.run("ReconfigVM_Task", this.vm(vm).ref, { spec });
  }

  enableUuid(vm) {
    return this.reconfigure(vm, { extraConfig: { key: "disk.EnableUUID", value: asText("TRUE") } });
  }

  /** "up", "down", "suspended", or "disconnected" for a running VM whose host vCenter has lost. */
  async setVmStatus(which, status) {
    const vm = Object.assign(this.vm(which), { status });
    const set = { powerState: POWER[status] ?? "poweredOn", connectionState: POWER[status] ? "connected" : status };
    await this.#vcsim.control("state", vm.ref, { set });
  }

  /** As when it is moved to a folder on which the user has no permission. */
  hideVm(which, isHidden = true) {
    this.vm(which).isHidden = isHidden;
  }

  async snapshotVm(which) {
    const vm = this.vm(which);
    await this.#vcsim.run("CreateSnapshot_Task", vm.ref, { name: "backup", memory: false, quiesce: false });
    vm.inSnapshot = (await this.devices(vm)).filter(({ backing }) => backing?.diskMode === "persistent");
  }

  async removeVmSnapshots(which) {
    const vm = this.vm(which);
    // The simulator renumbers a VM's files when a disk is removed, and may then delete a disk's file for the snapshot's.
    const files = [...this.disks.values()].map(({ datastore, path }) => join(datastore.path, path.split("] ")[1]));
    const contents = files.map((file) => readFileSync(file));
    await this.#vcsim.run("RemoveAllSnapshots_Task", vm.ref);
    files.forEach((file, index) => writeFileSync(file, contents[index]));
    vm.inSnapshot = [];
  }

  /** Its disks stay, as `keepAfterDeleteVm` promises. */
  async removeVm(which) {
    const vm = this.vm(which);
    await this.setVmStatus(vm, "down");
    await this.#vcsim.call("UnregisterVM", vm.ref);
    await this.noteDevices(vm, []);
    this.vms.delete(vm.ref.id);
  }

  async devices(vm) {
    const path = "config.hardware.device";
    return many((await this.#vcsim.read(this.vm(vm).ref, path))[path]);
  }

  diskAt(path) {
    return [...this.disks.values()].find((disk) => disk.path === path);
  }

  record(event, { id, name, size }, vm, more) {
    this.history.push({ event, id, name, size, ...(vm && { vmId: vm.id }), ...more });
  }

  /** Adds a disk as if someone else had made it: a first-class one, or with `file` a plain VMDK. */
  async plant({ name = "foreign", size = 2 ** 30, datastore: where, file } = {}) {
    const { run, content } = this.#vcsim;
    const datastore = this.datastore(where);
    if (file) {
      const path = `[${datastore.name}] ${file}`;
      const spec = { $type: "FileBackedVirtualDiskSpec", capacityKb: size / 1024 };
      const { datacenter } = datastore;
      await run("CreateVirtualDisk_Task", content.virtualDiskManager, { name: path, datacenter, spec });
      return this.#note("planted", { id: path, name: path, size, path, datastore, isPlain: true });
    }
    const backingSpec = { $type: "VslmCreateSpecDiskFileBackingSpec", datastore: datastore.ref };
    const spec = { name, backingSpec, capacityInMB: size / MIB };
    return this.noteDisk("planted", await run("CreateDisk_Task", content.vStorageObjectManager, { spec }));
  }

  noteDisk(event, { config: { id, name, capacityInMB, backing } }, more, dataOf) {
    const [datastore, path] = [this.datastore(backing.datastore), backing.filePath];
    return this.#note(event, { id: id.id, name, size: capacityInMB * MIB, path, datastore, ...more }, dataOf);
  }

  /** `dataOf` is the disk or the snapshot that a copy is made from. */
  async #note(event, fields, dataOf) {
    const disk = { holders: [], snapshots: 0, ...fields };
    this.disks.set(disk.id, disk);
    this.record(event, disk);
    await this.#hooks.created?.(dataOf ? { ...disk, sourceId: dataOf } : disk);
    return disk;
  }

  async noteSnapshot(disk, { id, name }) {
    const snapshot = { id, name, sourceId: disk.id };
    await this.#hooks.created?.({ ...snapshot, size: disk.size });
    disk.snapshots++;
    this.snapshots.set(id, snapshot);
    this.record("snapshot created", snapshot);
  }

  async noteSnapshotGone(snapshot) {
    this.disks.get(snapshot.sourceId).snapshots--;
    this.snapshots.delete(snapshot.id);
    this.record("snapshot deleted", snapshot);
    await this.#hooks.removed?.(snapshot);
  }

  async noteSize(disk, size) {
    if (size <= disk.size) return;
    this.record("expanded", Object.assign(disk, { size }));
    if (!disk.isPlain) await this.setDisk(disk.id, { capacityInMB: size / MIB });
    await this.#hooks.grown?.(disk);
  }

  async noteGone(event, disk) {
    this.disks.delete(disk.id);
    this.record(event, disk);
    await this.#hooks.removed?.(disk);
  }

  /** Brings the record up to a VM's devices, after a change to them. */
  async noteDevices(vm, devices, { isByClient = false } = {}) {
    for (const disk of this.disks.values()) {
      const device = devices.find(({ backing }) => backing?.fileName === disk.path);
      if (device) await this.noteSize(disk, device.capacityInKB * 1024);
      if (Boolean(device) === disk.holders.includes(vm.id)) continue;
      disk.holders = device ? [...disk.holders, vm.id] : disk.holders.filter((id) => id !== vm.id);
      if (device) disk.wwn = device.backing.uuid.replaceAll("-", "").toLowerCase();
      if (device) disk.mode = device.backing.diskMode;
      const byClient = device ? { otherHolders: disk.holders.length - 1 } : { wasRunning: vm.status !== "down" };
      this.record(device ? "attached" : "detached", disk, vm, isByClient && { byClient });
      await this.#hooks[device ? "plugged" : "unplugged"]?.(disk, vm);
    }
  }

  /** Takes fields of a first-class disk's `config`, such as `changedBlockTrackingEnabled`. */
  setDisk(id, set) {
    const disk = Object.assign(this.disks.get(id), { config: set });
    return this.#vcsim.control("disk", disk.datastore.ref, { disk: id, set });
  }

  async snapshotDisk(id) {
    const disk = this.disks.get(id);
    const fields = { id: { id }, datastore: disk.datastore.ref, description: "backup" };
    await this.#vcsim.run("VStorageObjectCreateSnapshot_Task", this.#vcsim.content.vStorageObjectManager, fields);
    disk.snapshots++;
  }

  /** Gives a host, or its `cluster` or `datacenter`, a new tag. */
  tag(category, name, host, on = "ref") {
    return this.#attachTag(category, name, this.hosts[host][on]);
  }

  tagDatastore(category, name, datastore) {
    return this.#attachTag(category, name, this.datastore(datastore).ref);
  }

  async #attachTag(category, name, object_id) {
    const send = async (route, body, headers) => {
      const reply = await this.#vcsim.post(`/rest/com/vmware/cis/${route}`, JSON.stringify(body), headers);
      if (reply.status !== 200) throw new Error(`The simulator refused ${route}: ${reply.text}`);
      return reply.text && JSON.parse(reply.text).value;
    };
    const session = {
      "vmware-api-session-id": await send("session", {}, { authorization: `Basic ${btoa("administrator:unchecked")}` }),
    };
    const create = (kind, spec) => send(`tagging/${kind}`, { create_spec: spec }, session);
    const categoryId = await (this.#categories[category] ??= create("category", {
      name: category,
      cardinality: "SINGLE",
    }));
    const id = await create("tag", { name, category_id: categoryId });
    await send(`tagging/tag-association/id:${id}?~action=attach`, { object_id }, session);
  }

  /** As Storage vMotion does to a first-class disk that no VM holds: it keeps its id. */
  async moveDisk(id, to) {
    const [disk, datastore] = [this.disks.get(id), this.datastore(to)];
    const path = `[${datastore.name}] fcd/${randomUUID()}.vmdk`;
    await this.#vcsim.run("MoveVirtualDisk_Task", this.#vcsim.content.virtualDiskManager, {
      sourceName: disk.path,
      sourceDatacenter: disk.datastore.datacenter,
      destName: path,
      destDatacenter: datastore.datacenter,
    });
    await this.#vcsim.control("disk", disk.datastore.ref, { disk: id, to: datastore.ref.id, path });
    Object.assign(disk, { path, datastore });
  }

  /** As when a datastore's list of disks drifts from its files. */
  unlistDisk(id) {
    const { datastore, path } = this.disks.get(id);
    return this.#vcsim.control("disk", datastore.ref, { disk: id, to: "nowhere", path });
  }

  hideUrl(which) {
    return this.#vcsim.control("state", this.datastore(which).ref, { set: { url: "" } });
  }

  async removeBehindBack(id) {
    const disk = this.disks.get(id);
    const fields = { id: { id }, datastore: disk.datastore.ref };
    await this.#vcsim.run("DeleteVStorageObject_Task", this.#vcsim.content.vStorageObjectManager, fields);
    await this.noteGone("vanished", disk);
  }

  /** By default in the mode in which VMware's CSI driver attaches. `more` are further fields of the device. */
  async attachBehindBack(id, which, { diskMode = "persistent", ...more } = {}) {
    const [disk, vm] = [this.disks.get(id), this.vm(which)];
    const taken = (await this.devices(vm)).filter(({ controllerKey }) => controllerKey === "1000");
    const unitNumber = [...Array(16).keys()].find(
      (unit) => unit !== 7 && !taken.some((one) => +one.unitNumber === unit),
    );
    const backing = { $type: "VirtualDiskFlatVer2BackingInfo", fileName: disk.path, diskMode };
    const device = { $type: "VirtualDisk", key: -1, backing, controllerKey: 1000, unitNumber };
    const identity = { capacityInKB: disk.size / 1024, vDiskId: disk.isPlain ? undefined : { id } };
    await this.reconfigure(vm, { deviceChange: { operation: "add", device: { ...device, ...identity, ...more } } });
    await this.noteDevices(vm, await this.devices(vm));
  }

  async detachBehindBack(id, which) {
    const [disk, vm] = [this.disks.get(id), this.vm(which)];
    const { key } = (await this.devices(vm)).find(({ backing }) => backing?.fileName === disk.path);
    await this.reconfigure(vm, { deviceChange: { operation: "remove", device: { $type: "VirtualDisk", key } } });
    await this.noteDevices(vm, await this.devices(vm));
  }
}
