import * as z from "zod/mini";
import { UNINTERRUPTED } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { parseBoolean } from "../../base/text.ts";
import type { Call, ListedMachine, Machine, NodeIdentity } from "../backend.ts";
import { SharedRead } from "../shared/shared-read.ts";
import {
  Device,
  deviceFor,
  diskDevicesOf,
  isIndependent,
  namesOfDevice,
  WholeDevice,
  type DiskIdentity,
} from "./devices.ts";
import { machineIdsOf } from "./identity.ts";
import { isDeleted, readAll, readObjects, type Found, type Selection } from "./properties.ts";
import { flag, many, ref } from "./shapes.ts";
import type { Session, Vcenter } from "./vcenter.ts";
import { Ref, type Fields } from "./xml.ts";

// A VM whose files vCenter cannot reach has no `config`.
const Entry = z.object({
  name: z.string(),
  "runtime.powerState": z.string(),
  "runtime.connectionState": z.string(),
  "config.uuid": z.optional(z.string()),
  "config.instanceUuid": z.optional(z.string()),
  "config.changeVersion": z.optional(z.string()),
  "runtime.host": z.optional(ref),
});
const Version = z.pick(Entry, { "config.changeVersion": true });
/** A VM's version takes so little room that a page can hold many. */
const VERSIONS_PER_PAGE = 2_000;
const Hardware = z.extend(Entry, {
  "config.hardware.device": many(Device),
  "layoutEx.snapshot": many(z.object({ key: ref })),
});
const Details = z.extend(Hardware, {
  "config.hardware.device": many(WholeDevice),
  "config.extraConfig": many(z.object({ key: z.string(), value: z.optional(z.unknown()) })),
  "config.flags.diskUuidEnabled": z.optional(flag),
  "config.changeTrackingEnabled": z.optional(flag),
});
const select = <T>(properties: T): { type: string; properties: T } => ({ type: "VirtualMachine", properties });
const SNAPSHOT = { type: "VirtualMachineSnapshot", properties: z.object({ "config.hardware.device": many(Device) }) };

/** A VM's disks now, and the disks that its snapshots include. */
interface VmDisks {
  devices: Device[];
  snapshotDisks: Device[];
}

export interface Vm extends Machine, VmDisks {
  ref: Ref;
  host?: Ref;
  /** Changes whenever its configuration does. */
  changeVersion?: string;
  devices: WholeDevice[];
  tracksChanges: boolean;
}

export class Vms {
  readonly #vcenter: Vcenter;
  /** Every VM's disks, as of its `changeVersion`, so that a search for holders fetches only the VMs that changed. */
  #disks = new Map<string, VmDisks & { ref: Ref; changeVersion?: string }>();
  readonly #entries = new SharedRead(0, () => readAll(this.#vcenter, select(Entry), { signal: UNINTERRUPTED }));
  readonly #refreshed = new SharedRead(0, () => this.#refreshDisks({ signal: UNINTERRUPTED }));
  readonly #details = new SharedRead(0, (refs: readonly Ref[]) =>
    this.#withSnapshotDisks(select(Details), refs, { signal: UNINTERRUPTED }),
  );
  readonly #searches = new SharedRead(0, async (uuids: readonly string[]) => {
    const search = async (uuid: string): Promise<[string, Ref[]]> => {
      const fields = ({ searchIndex }: Session): Fields => ({ _this: searchIndex, uuid, vmSearch: true });
      return [uuid, await this.#vcenter.call("FindAllByUuid", fields, many(ref), { signal: UNINTERRUPTED })];
    };
    return new Map(await Promise.all([...new Set(uuids)].map(search)));
  });

  constructor(vcenter: Vcenter) {
    this.#vcenter = vcenter;
  }

  /** `undefined` when it no longer exists. */
  async read(vm: Ref, { signal }: Call): Promise<Vm | undefined> {
    const found = (await this.#details.get(vm, signal)).find((one) => one.ref.id === vm.id);
    return found && vmOf(found, found.snapshotDisks);
  }

  async withUuid(uuid: string, call: Call): Promise<Vm | undefined> {
    const refs = (await this.#searches.get(uuid, call.signal)).get(uuid) ?? [];
    const [vm, twin] = await this.#readEach(refs, call);
    if (!vm || !twin) return vm;
    throw new Failure("Conflict", `VM ${vm.name} and VM ${twin.name} both have the UUID ${uuid}`, {
      fix: "Give the one that is not a node another UUID (uuid.bios), or hide it from the Secret's user.",
    });
  }

  /**
   * The VMs that have the disk attached, including those that are off. Such a VM holds no lock, but would still lose
   * the disk.
   */
  holdersOf(disk: DiskIdentity, call: Call): Promise<Vm[]> {
    return this.#having(disk, "devices", call);
  }

  /** The VMs with a snapshot that includes the disk. After a revert, such a VM need not have the disk attached. */
  withSnapshotOf(disk: DiskIdentity, call: Call): Promise<Vm[]> {
    return this.#having(disk, "snapshotDisks", call);
  }

  async list({ signal, withDisks }: Call & { withDisks: boolean }): Promise<ListedMachine[]> {
    const [entries] = await Promise.all([
      this.#entries.get(undefined, signal),
      withDisks && this.#refreshed.get(undefined, signal),
    ]);
    return entries.map((entry) => ({
      ...summaryOf(entry),
      volumeIds: withDisks ? (this.#disks.get(entry.ref.id)?.devices.flatMap(namesOfDevice) ?? []) : [],
    }));
  }

  /**
   * The consumers of a disk that match no visible VM. vCenter does not document which of a VM's ids it uses, so all are
   * tried.
   */
  async hiddenAmong(consumers: readonly string[], { signal }: Call): Promise<string[]> {
    if (consumers.length === 0) return [];
    const entries = await this.#entries.get(undefined, signal);
    const visible = new Set(entries.flatMap((vm) => [vm.ref.id, vm["config.uuid"], vm["config.instanceUuid"]]));
    return consumers.filter((id) => !visible.has(id));
  }

  wasDeleted(handle: string, call: Call): Promise<boolean> {
    return isDeleted(this.#vcenter, new Ref("VirtualMachine", handle), call);
  }

  async ofNodes(nodes: readonly NodeIdentity[], call: Call): Promise<Vm[]> {
    const refs = (await this.#entriesOf(nodes, call)).map((vm) => vm.ref);
    return this.#readEach(refs, call);
  }

  /** The hosts that the nodes run on. */
  async hostsOf(nodes: readonly NodeIdentity[], call: Call): Promise<Set<string>> {
    return new Set((await this.#entriesOf(nodes, call)).flatMap((vm) => vm["runtime.host"]?.id ?? []));
  }

  /** A node that is no VM here, or could be either of two, is left out. */
  async #entriesOf(nodes: readonly NodeIdentity[], { signal }: Call): Promise<Found<z.infer<typeof Entry>>[]> {
    const entries = nodes.length > 0 ? await this.#entries.get(undefined, signal) : [];
    const byUuid = new Map<string | undefined, typeof entries>();
    for (const vm of entries) byUuid.set(vm["config.uuid"], [...(byUuid.get(vm["config.uuid"]) ?? []), vm]);
    const candidates = nodes.map((node) => machineIdsOf(node).flatMap((id) => byUuid.get(id) ?? []));
    return candidates.filter(({ length }) => length === 1).flat();
  }

  async #having(disk: DiskIdentity, among: keyof VmDisks, call: Call): Promise<Vm[]> {
    await this.#refreshed.get(undefined, call.signal);
    // Taking a snapshot need not change a VM's `changeVersion`, so every VM that has the disk in any way is read again.
    const refs = [...this.#disks.values()]
      .filter(({ devices, snapshotDisks }) => deviceFor(disk, devices) ?? deviceFor(disk, snapshotDisks))
      .map((vm) => vm.ref);
    return (await this.#readEach(refs, call)).filter((vm) => deviceFor<Device>(disk, vm[among]));
  }

  async #readEach(refs: readonly Ref[], call: Call): Promise<Vm[]> {
    return (await Promise.all(refs.map((vm) => this.read(vm, call)))).filter((vm) => vm !== undefined);
  }

  /** A VM's layout names the disks of its snapshots only by keys that are reused, so the snapshots themselves are read. */
  async #withSnapshotDisks<T extends z.infer<typeof Hardware>>(
    selection: Selection<T>,
    refs: readonly Ref[],
    call: Call,
  ): Promise<(Found<T> & Pick<VmDisks, "snapshotDisks">)[]> {
    const found = await readObjects(this.#vcenter, selection, refs, call);
    const snapshotsOf = (vm: T): Ref[] => vm["layoutEx.snapshot"].map(({ key }) => key);
    const snapshots = await readObjects(this.#vcenter, SNAPSHOT, found.flatMap(snapshotsOf), call);
    const devices = new Map(snapshots.map((snapshot) => [snapshot.ref.id, snapshot["config.hardware.device"]]));
    return found.map((vm) => {
      const disks = diskDevicesOf(snapshotsOf(vm).flatMap(({ id }) => devices.get(id) ?? []));
      return { ...vm, snapshotDisks: disks.filter((device) => !isIndependent(device)) };
    });
  }

  async #refreshDisks(call: Call): Promise<void> {
    const entries = await readAll(this.#vcenter, { ...select(Version), pageSize: VERSIONS_PER_PAGE }, call);
    const present = new Set(entries.map((vm) => vm.ref.id));
    const changed = entries.filter((vm) => this.#disks.get(vm.ref.id)?.changeVersion !== vm["config.changeVersion"]);
    const fetched = await this.#withSnapshotDisks(
      select(Hardware),
      changed.map((vm) => vm.ref),
      call,
    );
    this.#disks = new Map([...this.#disks].filter(([id]) => present.has(id)));
    for (const { ref: vm, "config.changeVersion": changeVersion, snapshotDisks, ...rest } of fetched) {
      const devices = diskDevicesOf(rest["config.hardware.device"]);
      this.#disks.set(vm.id, { ref: vm, changeVersion, devices, snapshotDisks });
    }
  }
}

function summaryOf(found: Found<z.infer<typeof Entry>>): Machine {
  const { name, "runtime.connectionState": connection, "runtime.powerState": powerState } = found;
  // vCenter keeps showing the last power state of a VM whose host it has lost.
  const status = connection === "connected" ? powerState : connection;
  const power = status === "poweredOn" ? "up" : status === "poweredOff" ? "down" : "busy";
  return { id: found["config.uuid"] ?? found.ref.id, name, power, status, handle: found.ref.id };
}

function vmOf(found: Found<z.infer<typeof Details>>, snapshotDisks: Device[]): Vm {
  const setting = found["config.extraConfig"].find(({ key }) => key.toLowerCase() === "disk.enableuuid")?.value;
  const showsWwns = found["config.flags.diskUuidEnabled"] || parseBoolean(String(setting));
  return {
    ...summaryOf(found),
    ...(!showsWwns && found["config.uuid"] && { misconfiguration: withoutWwns(found.name) }),
    ref: found.ref,
    host: found["runtime.host"],
    changeVersion: found["config.changeVersion"],
    devices: found["config.hardware.device"],
    tracksChanges: found["config.changeTrackingEnabled"] ?? false,
    snapshotDisks,
  };
}

function withoutWwns(name: string): Failure {
  return new Failure("Refused", `VM ${name} lacks disk.EnableUUID, so its guest could not tell one disk from another`, {
    fix: "Power the VM off, add disk.EnableUUID = TRUE to its advanced parameters, and power it on. Do so in its template too.",
  });
}

export function machineOf({ id, name, power, status, handle, misconfiguration }: Vm): Machine {
  return { id, name, power, status, handle, ...(misconfiguration && { misconfiguration }) };
}

/** The holder through which a disk is changed. A backup proxy may have it too, but only to read it. */
export function writerAmong(holders: readonly Vm[], disk: DiskIdentity): Vm | undefined {
  const isReader = ({ devices }: Vm): boolean =>
    deviceFor(disk, devices)?.backing?.diskMode === "independent_nonpersistent";
  return holders.find((vm) => !isReader(vm)) ?? holders[0];
}

export function describeVms(vms: readonly Machine[]): string {
  return vms.map(({ name, status }) => `VM ${name} (${status})`).join(" and ");
}
