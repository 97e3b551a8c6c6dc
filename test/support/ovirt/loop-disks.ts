import { execFile } from "node:child_process";
import { mkdir, mkdtemp, rm, symlink, truncate, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";

const losetup = async (...args) => (await promisify(execFile)("losetup", args)).stdout.trim();

/**
 * Backs the engine simulator's disks with sparse files and loop devices, which needs root. Pass `hooks` to
 * `startEngine`. `byIdFolder(vm)` names the folder that stands for that VM's /dev/disk/by-id; a VM for which it gives
 * nothing gets no device. `serial` is "full", or "short" for the 20 characters that older hosts show.
 * `linkName(disk)` names the link for another hypervisor.
 */
export async function startLoopDisks({ byIdFolder, serial = "full", linkName }) {
  const folder = await mkdtemp(join(tmpdir(), "stowage-disks-"));
  const fileOf = (id) => join(folder, encodeURIComponent(id));
  const plugged = new Map();

  async function unplug(id) {
    const { device, link } = plugged.get(id) ?? {};
    if (!device) return;
    plugged.delete(id);
    await rm(link, { force: true });
    await losetup("--detach", device);
  }

  const hooks = {
    async created({ id, size, sourceId }) {
      if (sourceId) await promisify(execFile)("cp", ["--sparse=always", fileOf(sourceId), fileOf(id)]);
      else await writeFile(fileOf(id), "");
      await truncate(fileOf(id), size);
    },
    async grown({ id, size }) {
      await truncate(fileOf(id), size);
      if (plugged.has(id)) await losetup("--set-capacity", plugged.get(id).device);
    },
    async removed({ id }) {
      await unplug(id);
      await rm(fileOf(id), { force: true });
    },
    async plugged(disk, vm) {
      const { id } = disk;
      const byId = byIdFolder(vm);
      if (!byId) return;
      const link = join(
        byId,
        linkName?.(disk) ?? `scsi-0QEMU_QEMU_HARDDISK_${serial === "short" ? id.slice(0, 20) : id}`,
      );
      const device = await losetup("--find", "--show", fileOf(id));
      plugged.set(id, { device, link });
      await mkdir(byId, { recursive: true });
      await symlink(device, link);
    },
    unplugged: ({ id }) => unplug(id),
  };

  return {
    hooks,
    fileOf,
    deviceOf: (id) => plugged.get(id)?.device,
    async stop() {
      await Promise.all([...plugged.keys()].map(unplug));
      await rm(folder, { recursive: true, force: true });
    },
  };
}
