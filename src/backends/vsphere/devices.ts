// A VM's virtual hardware, and the requests that change its disks. None of them has a `fileOperation`, which would
// make vCenter replace or destroy the disk's data.
import * as z from "zod/mini";
import { wwnOf } from "./identity.ts";
import { chainOf, integer, wrappedId } from "./shapes.ts";
import type { Fields } from "./xml.ts";

const BUSES = [0, 1, 2, 3];
/** Unit 7 is the controller itself. */
const UNITS = [0, 1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14, 15];
const PARAVIRTUAL = "ParaVirtualSCSIController";
/** NVMe controllers have a `sharedBus` too from API 8.0.2 on, so SCSI controllers are told by their types. */
const SCSI_CONTROLLERS = [
  PARAVIRTUAL,
  "VirtualLsiLogicController",
  "VirtualLsiLogicSASController",
  "VirtualBusLogicController",
];
const FLAT_BACKING = "VirtualDiskFlatVer2BackingInfo";

const Backing = z.object({
  fileName: z.optional(z.string()),
  diskMode: z.optional(z.string()),
  uuid: z.optional(z.string()),
  get parent() {
    return z.optional(Backing);
  },
});

export const Device = z.object({
  $type: z.optional(z.string()),
  key: integer,
  controllerKey: z.optional(integer),
  unitNumber: z.optional(integer),
  // Of a controller:
  busNumber: z.optional(integer),
  sharedBus: z.optional(z.string()),
  // Of a disk:
  capacityInKB: z.optional(integer),
  vDiskId: z.optional(wrappedId),
  backing: z.optional(Backing),
});
export type Device = z.infer<typeof Device>;

/** vCenter resets what an edit leaves out, such as a limit on I/O, so `whole` keeps the device as it was received. */
export const WholeDevice = z.pipe(
  z.transform((whole: unknown) => ({ ...(whole as object), whole })),
  z.extend(Device, { whole: z.custom<Fields>() }),
);
export type WholeDevice = z.infer<typeof WholeDevice>;

/** Whatever is known of a disk that tells it among a VM's devices. */
export interface DiskIdentity {
  firstClassId?: string;
  path?: string;
  wwn?: string;
}

export type DiskChange =
  | { operation: "add"; disk: DiskIdentity & { path: string; bytes: number }; profile?: Fields }
  | { operation: "remove"; device: WholeDevice }
  | { operation: "edit"; device: WholeDevice; bytes: number; profile?: Fields };

export function diskDevicesOf<D extends Device>(devices: readonly D[]): D[] {
  return devices.filter(({ $type }) => $type === "VirtualDisk");
}

export function deviceFor<D extends Device>(disk: DiskIdentity, devices: readonly D[]): D | undefined {
  const { firstClassId, path = "", wwn } = disk;
  // On vSAN a VM shows a folder by its UUID, not by its name. A copy of a disk can have the same WWN.
  const isFile = ({ fileName = "", uuid = "" }: z.infer<typeof Backing>): boolean =>
    fileName !== "" && (fileName === path || (wwnOf(uuid) === wwn && withoutFolder(fileName) === withoutFolder(path)));
  // While a VM has a snapshot it writes to a new file, and the disk's own file is a parent of that.
  return diskDevicesOf(devices).find(({ vDiskId, backing }) =>
    firstClassId && vDiskId ? vDiskId === firstClassId : chainOf(backing).some(isFile),
  );
}

/** The names by which a PV may refer to the disk behind a device. */
export function namesOfDevice({ vDiskId, backing }: Device): string[] {
  return [vDiskId, ...chainOf(backing).map(({ fileName }) => fileName)].filter((name) => name !== undefined);
}

/** A snapshot of its VM leaves such a disk out. */
export function isIndependent({ backing }: Device): boolean {
  return backing?.diskMode?.startsWith("independent") ?? false;
}

function withoutFolder(path: string): string {
  return path.replace(/\].*\//, "] ");
}

/** Gathers the changes to one VM into the `deviceChange` of one request. */
export class DeviceChanges {
  readonly specs: Fields[] = [];
  /** With those being added. A unit that is being freed stays taken, so a guest never sees one disk turn into another. */
  readonly #devices: Device[];

  constructor(devices: readonly Device[]) {
    this.#devices = [...devices];
  }

  /** False if the VM has no room for another disk. */
  include(change: DiskChange): boolean {
    if (change.operation === "add") return this.#addDisk(change);
    const { operation, device } = change;
    if (operation === "remove") this.specs.push({ operation, device: device.whole });
    else {
      const size = { capacityInKB: change.bytes / 1024, capacityInBytes: change.bytes };
      this.specs.push({ operation, device: { ...device.whole, ...size }, profile: change.profile });
    }
    return true;
  }

  #addDisk({ disk: { firstClassId, path, bytes }, profile }: DiskChange & { operation: "add" }): boolean {
    const place = this.#freeUnit() ?? (this.#addController() ? this.#freeUnit() : undefined);
    if (!place) return false;
    // A first-class disk has to be dependent to be snapshotted in use, which is also how VMware's CSI driver attaches.
    // A plain VMDK has no snapshots of its own, so it stays out of the VM's, as it did under the in-tree plugin.
    const diskMode = firstClassId ? "persistent" : "independent_persistent";
    const backing = { $type: FLAT_BACKING, fileName: path, diskMode };
    this.#add({ $type: "VirtualDisk", key: this.#newKey(), backing, ...place, capacityInKB: bytes / 1024 }, profile);
    return true;
  }

  #scsiControllers(): Device[] {
    return this.#devices.filter(({ $type = "" }) => SCSI_CONTROLLERS.includes($type));
  }

  #freeUnit(): { controllerKey: number; unitNumber: number } | undefined {
    const taken = new Set(this.#devices.map(({ controllerKey, unitNumber }) => `${controllerKey}:${unitNumber}`));
    return this.#scsiControllers()
      .filter(({ sharedBus }) => sharedBus === "noSharing")
      .sort((one, other) => Number(other.$type === PARAVIRTUAL) - Number(one.$type === PARAVIRTUAL))
      .flatMap(({ key }) => UNITS.map((unitNumber) => ({ controllerKey: key, unitNumber })))
      .find(({ controllerKey, unitNumber }) => !taken.has(`${controllerKey}:${unitNumber}`));
  }

  #addController(): boolean {
    const taken = this.#scsiControllers().map(({ busNumber }) => busNumber);
    const busNumber = BUSES.find((bus) => !taken.includes(bus));
    if (busNumber === undefined) return false;
    this.#add({ $type: PARAVIRTUAL, key: this.#newKey(), busNumber, sharedBus: "noSharing" });
    return true;
  }

  #add(device: Device & Fields, profile?: Fields): void {
    this.#devices.push(device);
    this.specs.push({ operation: "add", device, profile });
  }

  /** A negative key stands for a new device until vCenter gives it one. */
  #newKey(): number {
    return -100 - this.specs.length;
  }
}
