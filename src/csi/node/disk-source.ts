import { DISK } from "../../access/disk.ts";
import { Failure } from "../../base/failure.ts";
import { JOURNAL, OLDEST_KERNEL } from "../../base/publish-context.ts";
import { clean } from "../../base/text.ts";
import { isWriteProtected, type HeldDevice } from "../../host/devices.ts";
import { waitForDisk } from "../../host/disk-search.ts";
import { mountDisk } from "../../host/file-systems.ts";
import { ensureFormatted } from "../../host/formatting.ts";
import { faultOf, presenceOf } from "../../host/health.ts";
import type { Mount } from "../../host/mount-table.ts";
import { bind, deviceOf, rawDeviceOf } from "../../host/mounts.ts";
import { mapOrSelf, pathsOf } from "../../host/multipath.ts";
import { pin } from "../../host/pin.ts";
import { probe } from "../../host/probe.ts";
import { mountForReaders } from "../../host/shared-readers.ts";
import { noteStagedDisk } from "../../host/staged-disks.ts";
import { diskFsTypeOf } from "../requests.ts";
import { parseVolumeId } from "../volume-id.ts";
import { proofOfNew } from "./first-use.ts";
import type { Described } from "./source.ts";
import { mountTermsOf, type Source } from "./source.ts";

export interface DiskSettings {
  /** Where udev links disks. */
  deviceFolder: string;
  deviceWaitMs: number;
  /** For notes of the new disks that have been staged. */
  firstUseFolder: string;
  /** Present under Kubernetes, where the plugin runs in its own image. */
  registrationSocket?: string;
}

/** Runs `work` while the disk, which has proven who it is, is held open. */
export async function withDisk(
  request: Described,
  settings: DiskSettings,
  signal: AbortSignal,
  work: (source: Source) => Promise<void>,
): Promise<void> {
  const { volumeCapability: capability, publishContext } = request;
  const { options, readOnly: isAskedReadOnly } = mountTermsOf(request, DISK);
  const volumeId = parseVolumeId(request.volumeId).id;
  const identity = { volumeId, wwn: clean(publishContext.diskUUID ?? "") || undefined };
  const proof = await proofOfNew(settings.firstUseFolder, volumeId, publishContext);
  const wait = { waitMs: settings.deviceWaitMs, signal };
  const device = await waitForDisk(settings.deviceFolder, identity, wait);
  try {
    const [isRaw, fsType] = [Boolean(capability.block), diskFsTypeOf(capability)];
    // Kubelet does not tell the plugin that a PV is read-only, but such a disk is attached that way.
    const readOnly = isAskedReadOnly || (!isRaw && (await isWriteProtected(device)));
    const formatting = {
      fsType,
      readOnly,
      isNew: Boolean(proof),
      oldestKernel: publishContext[OLDEST_KERNEL],
      hasHostTools: !settings.registrationSocket,
    };
    return await work({
      readOnly,
      isRaw,
      shows: (mount) => showsDevice(mount, device, isRaw, fsType),
      async showsFormerDevice(mount) {
        const hasForm = isRaw ? await rawDeviceOf(mount) : mount.source.startsWith("/dev/");
        return Boolean(hasForm) && (await presenceOf(mount)) !== "present";
      },
      wasNeverStaged: async () => !isRaw && (await probe(device)).kind === "blank",
      async mount(path, isMounted) {
        await noteStagedDisk(path, identity);
        if (isMounted) return;
        if (isRaw) return bind(device.path, path, "file");
        const found = await ensureFormatted(device, formatting);
        await proof?.spend();
        if (capability.accessMode.mode === "MULTI_NODE_READER_ONLY")
          return mountForReaders(device, path, { fsType: found, options, journal: publishContext[JOURNAL] }, wait);
        await mountDisk(device, path, { fsType: found, options, readOnly });
      },
      async afterMount(staged, isFresh) {
        if (isRaw) await pin((await deviceOf(staged)) ?? device);
        else if (isFresh) await requireSound(staged);
      },
    });
  } catch (error) {
    // multipathd can claim a new disk at any moment, and from then on only its map can be formatted or mounted.
    if ((await mapOrSelf(device)) === device) throw error;
  } finally {
    await device.release();
  }
  return withDisk(request, settings, signal, work);
}

async function showsDevice(mount: Mount, device: HeldDevice, isRaw: boolean, fsType = mount.fsType): Promise<boolean> {
  const hasForm = (await rawDeviceOf(mount)) ? isRaw : !isRaw && mount.fsType === fsType;
  // multipathd may have claimed a raw disk since it was staged.
  const ways = [device, ...(await pathsOf(device))];
  const mounted = await deviceOf(mount);
  return hasForm && ways.some(({ number }) => number === mounted?.number);
}

/** A new mount of a file system that is still mounted somewhere else shares that mount's faults. */
async function requireSound(staged: Mount): Promise<void> {
  const fault = await faultOf(staged);
  if (!fault) return;
  throw new Failure("InUse", `${fault.cause}, and another mount keeps it so`, {
    fix: `Stop the processes that "grep -l ' ${staged.deviceNumber} ' /proc/*/mountinfo" lists on the node.`,
  });
}
