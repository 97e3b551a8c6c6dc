// Looks after this driver's mounts between kubelet's calls.
import { mapLimited, sleep } from "../../base/async.ts";
import { asFailure } from "../../base/failure.ts";
import type { KeyedMutex } from "../../base/keyed-mutex.ts";
import type { Logger } from "../../base/log.ts";
import { faultOf, type Fault } from "../../host/health.ts";
import { MountTable, type Mount } from "../../host/mount-table.ts";
import { parseVolumeId } from "../volume-id.ts";
import { kubeletVolumeAt, type KubeletVolume } from "./kubelet-files.ts";
import { unmountBroken } from "./staging.ts";

const PERIOD_MS = 5_000;
const CHECKS_AT_ONCE = 16;

interface VolumeMount {
  mount: Mount;
  volume: KubeletVolume;
}

/** A file system or raw disk that is of no use to the pods that have it, or is degraded. */
export interface AbnormalMount {
  /** The PV's name. */
  pv: string;
  fault: Fault;
  /** Where it is published. */
  paths: string[];
}

export class MountMonitor {
  readonly #driverName: string;
  readonly #mutex: KeyedMutex;
  readonly #log: Logger;

  constructor(driverName: string, mutex: KeyedMutex, log: Logger) {
    this.#driverName = driverName;
    this.#mutex = mutex;
    this.#log = log;
  }

  /** `onChecked` hears of all that is broken after each round. */
  async run(onChecked: (broken: readonly AbnormalMount[]) => Promise<void>, shutdown: AbortSignal): Promise<void> {
    for (; !shutdown.aborted; await sleep(PERIOD_MS, shutdown).catch(() => {})) {
      await this.#check(shutdown)
        .then(onChecked)
        .catch((error: unknown) => this.#log.warn(`the mounts were not checked: ${asFailure(error).explanation}`));
    }
  }

  async #check(shutdown: AbortSignal): Promise<AbnormalMount[]> {
    const broken = await mapLimited(await this.#mountsByFileSystem(), CHECKS_AT_ONCE, async (alike) => {
      const fault = await faultOf(alike[0].mount);
      if (!fault) return [];
      // What was unmounted while it was being asked is not broken.
      const table = await MountTable.read();
      const left = alike.filter(({ mount }) => table.at(mount.path)?.id === mount.id);
      const staging = left.find((one) => one.volume.isStaging);
      if (staging && fault.isFinal) void this.#unmountStaging(staging, shutdown);
      const published = left.filter((one) => !one.volume.isStaging);
      const paths = published.map(({ mount }) => mount.path);
      const volume = published[0]?.volume;
      return volume ? [{ pv: volume.specVolID ?? volume.volumeHandle, fault, paths }] : [];
    });
    return broken.flat();
  }

  async #mountsByFileSystem(): Promise<Iterable<[VolumeMount, ...VolumeMount[]]>> {
    const groups = new Map<string, [VolumeMount, ...VolumeMount[]]>();
    for (const mount of (await MountTable.read()).mounts) {
      const volume = await kubeletVolumeAt(mount.path, this.#driverName);
      const key = mount.deviceNumber + mount.root;
      if (volume) groups.set(key, [{ mount, volume }, ...(groups.get(key) ?? [])]);
    }
    return groups.values();
  }

  /** A restarted kubelet fails on a dead mount at a staging path, before it calls the plugin. */
  async #unmountStaging({ mount, volume }: VolumeMount, shutdown: AbortSignal): Promise<void> {
    const unmountIfStillBroken = async (): Promise<void> => {
      const staged = (await MountTable.read()).at(mount.path);
      const fault = staged && (await faultOf(staged));
      if (!staged || !fault?.isFinal) return;
      await unmountBroken(staged, fault);
      this.#log.info({ volume: volume.volumeHandle }, `unmounted ${mount.path}: ${fault.cause}`);
    };
    // Its users, if they are in the way, are told by the report on them.
    await this.#mutex
      .run(parseVolumeId(volume.volumeHandle).id, shutdown, unmountIfStillBroken)
      .catch((error: unknown) => this.#log.debug(asFailure(error).explanation));
  }
}
