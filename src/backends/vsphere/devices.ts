// A VM's virtual hardware, and the requests that change its disks. None of them has a `fileOperation`, which would
// make vCenter replace or destroy the disk's data.
import * as z from "zod/mini";
import { wwnOf } from "./identity.ts";
import { flag, integer, wrappedId } from "./shapes.ts";
import type { Fields } from "./xml.ts";

const BUSES = [0, 1, 2, 3];
/** Unit 7 is the controller itself. */
const UNITS = [0, 1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14, 15];
const PARAVIRTUAL = "ParaVirtualSCSIController";
const FLAT_BACKING = "VirtualDiskFlatVer2BackingInfo";

export const Device = z.object({
  $type: z.optional(z.string()),
  key: integer,
  controllerKey: z.optional(integer),
  unitNumber: z.optional(integer),
  // Of a SCSI controller:
  busNumber: z.optional(integer),
  sharedBus: z.optional(z.string()),
  // Of a disk:
  capacityInKB: z.optional(integer),
  vDiskId: z.optional(wrappedId),
  backing: z.optional(
    z.object({
      $type: z.optional(z.string()),
      fileName: z.optional(z.string()),
      diskMode: z.optional(z.string()),
      thinProvisioned: z.optional(flag),
      uuid: z.optional(z.string()),
    }),
  ),
});
export type Device = z.infer<typeof Device>;

/** Whatever is known of a disk that tells it among a VM's devices. */
export interface DiskIdentity {
  firstClassId?: string;
  path?: string;
  wwn?: string;
}

export type DiskChange =
  | { operation: "add"; path: string; bytes: number }
  | { operation: "remove"; device: Device }
  | { operation: "edit"; device: Device; bytes: number; profile?: Fields };

export function diskDevicesOf(devices: readonly Device[]): Device[] {
  return devices.filter(({ $type }) => $type === "VirtualDisk");
}

export function deviceFor({ firstClassId, path, wwn }: DiskIdentity, devices: readonly Device[]): Device | undefined {
  return diskDevicesOf(devices).find(({ vDiskId, backing: { fileName = "", uuid = "" } = {} }) => {
    if (firstClassId && vDiskId) return vDiskId === firstClassId;
    // On vSAN a VM shows a folder by its UUID, not by its name. A copy of a disk can have the same WWN.
    return fileName === path || (wwnOf(uuid) === wwn && withoutFolder(fileName) === withoutFolder(path ?? ""));
  });
}

/** The names by which a PV may refer to the disk behind a device. */
export function namesOfDevice({ vDiskId, backing }: Device): string[] {
  return [vDiskId, backing?.fileName].filter((name) => name !== undefined);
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
    if (change.operation === "add") return this.#addDisk(change.path, change.bytes);
    const { key, backing, controllerKey, unitNumber, capacityInKB = 0 } = change.device;
    const { $type, fileName, diskMode, thinProvisioned, uuid } = backing ?? {};
    const isEdit = change.operation === "edit";
    const device = {
      $type: "VirtualDisk",
      key,
      backing: { $type, fileName, diskMode, thinProvisioned, uuid },
      controllerKey,
      unitNumber,
      capacityInKB: isEdit ? change.bytes / 1024 : capacityInKB,
      capacityInBytes: isEdit ? change.bytes : undefined,
    };
    this.specs.push({ operation: change.operation, device, profile: isEdit ? change.profile : undefined });
    return true;
  }

  #addDisk(fileName: string, bytes: number): boolean {
    const place = this.#freeUnit() ?? (this.#addController() ? this.#freeUnit() : undefined);
    if (!place) return false;
    // An independent disk stays out of the VM's snapshots, which would otherwise stop it from being detached.
    const backing = { $type: FLAT_BACKING, fileName, diskMode: "independent_persistent" };
    this.#add({ $type: "VirtualDisk", key: this.#newKey(), backing, ...place, capacityInKB: bytes / 1024 });
    return true;
  }

  #freeUnit(): { controllerKey: number; unitNumber: number } | undefined {
    const taken = new Set(this.#devices.map(({ controllerKey, unitNumber }) => `${controllerKey}:${unitNumber}`));
    return this.#devices
      .filter(({ sharedBus }) => sharedBus === "noSharing")
      .sort((one, other) => Number(other.$type === PARAVIRTUAL) - Number(one.$type === PARAVIRTUAL))
      .flatMap(({ key }) => UNITS.map((unitNumber) => ({ controllerKey: key, unitNumber })))
      .find(({ controllerKey, unitNumber }) => !taken.has(`${controllerKey}:${unitNumber}`));
  }

  #addController(): boolean {
    const taken = this.#devices.filter(({ sharedBus }) => sharedBus).map(({ busNumber }) => busNumber);
    const busNumber = BUSES.find((bus) => !taken.includes(bus));
    if (busNumber === undefined) return false;
    this.#add({ $type: PARAVIRTUAL, key: this.#newKey(), busNumber, sharedBus: "noSharing" });
    return true;
  }

  #add(device: Device): void {
    this.#devices.push(device);
    this.specs.push({ operation: "add", device });
  }

  /** A negative key stands for a new device until vCenter gives it one. */
  #newKey(): number {
    return -100 - this.specs.length;
  }
}
