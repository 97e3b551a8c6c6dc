// How many of this driver's volumes fit on the node, given the disks that others have attached to it.
import { basename } from "node:path";
import { diskSlots, type DiskSlots } from "../../host/disk-slots.ts";
import { MountTable } from "../../host/mount-table.ts";
import { deviceOf } from "../../host/mounts.ts";
import { pathsOf } from "../../host/multipath.ts";
import { kubeletVolumeAt } from "./kubelet-files.ts";

export interface Hardware {
  slots(): Promise<DiskSlots | undefined>;
  /** The kernel's names of the disks behind this driver's mounts. */
  ownDisks(): Promise<string[]>;
}

/**
 * A disk of ours that is not mounted yet looks just like a foreign one, as all of them do after a reboot. So a disk
 * counts as foreign only if it looked so at the previous answer too. The answer at a registration therefore counts the
 * boot disk alone, which matters because a kubelet before 1.35 never asks again.
 */
export class AttachLimit {
  readonly #setting: number | "auto";
  readonly #hardware: Hardware;
  #suspects: readonly string[] = [];

  constructor(setting: number | "auto", hardware: Hardware) {
    this.#setting = setting;
    this.#hardware = hardware;
  }

  /** Call it when kubelet begins a registration. */
  reset(): void {
    this.#suspects = [];
  }

  /** 0 for no limit. */
  async read(): Promise<number> {
    if (this.#setting !== "auto") return this.#setting;
    const slots = await this.#hardware.slots();
    if (!slots) return 0;
    const own = await this.#hardware.ownDisks();
    const earlier = this.#suspects;
    this.#suspects = slots.disks.filter((name) => !own.includes(name));
    const foreign = this.#suspects.filter((name) => earlier.includes(name));
    // CSI has no way to say that a node takes no volume at all.
    return Math.max(1, slots.total - Math.max(1, foreign.length));
  }
}

/** Only kubelet's files tell this driver's mounts from others, so without kubelet no disk is counted. */
export function hardwareOf({
  driverName,
  registrationSocket,
}: {
  driverName: string;
  registrationSocket?: string;
}): Hardware {
  return {
    async slots() {
      const slots = await diskSlots();
      return slots && !registrationSocket ? { ...slots, disks: [] } : slots;
    },
    async ownDisks() {
      const names = [];
      for (const mount of (await MountTable.read()).mounts) {
        const device =
          (await kubeletVolumeAt(mount.path, driverName)) && (await deviceOf(mount).catch(() => undefined));
        if (device) names.push(...(await pathsOf(device)).map(({ path }) => basename(path)));
      }
      return names;
    },
  };
}
