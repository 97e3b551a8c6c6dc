import { execFile } from "node:child_process";
import { mkdtemp, rm, symlink, truncate, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { attachLoop, detachLoop, setSerial } from "../loop-devices.ts";

/**
 * Backs the engine simulator's disks with sparse files and loop devices, which needs root. Pass `hooks` to
 * `startEngine`. `byIdFolder(vm)` gives that VM's folder from `deviceFolderIn`; a VM for which it gives nothing gets
 * no device. A disk is known by its `wwn` if it has one, as vSphere's do.
 */
export async function startLoopDisks({ byIdFolder }) {
  const folder = await mkdtemp(join(tmpdir(), "stowage-disks-"));
  const fileOf = (id) => join(folder, encodeURIComponent(id));
  const plugged = new Set();
  /** A shared disk has a device in each VM. */
  const devicesOf = (id, vmId?) => [...plugged].filter((one) => one.id === id && (!vmId || one.vmId === vmId));

  async function unplug(one) {
    plugged.delete(one);
    await rm(one.link, { force: true });
    setSerial(one.byId, one.device);
    detachLoop(one.device);
  }

  const hooks = {
    async created({ id, size, sourceId }) {
      if (sourceId) await promisify(execFile)("cp", ["--sparse=always", fileOf(sourceId), fileOf(id)]);
      else await writeFile(fileOf(id), "");
      await truncate(fileOf(id), size);
    },
    async grown({ id, size }) {
      await truncate(fileOf(id), size);
      for (const { device } of devicesOf(id)) await promisify(execFile)("losetup", ["--set-capacity", device]);
    },
    async removed({ id }) {
      await Promise.all(devicesOf(id).map(unplug));
      await rm(fileOf(id), { force: true });
    },
    async plugged({ id, wwn }, vm) {
      const byId = byIdFolder(vm);
      if (!byId) return;
      const link = join(byId, wwn ? `wwn-0x${wwn}` : `scsi-0QEMU_QEMU_HARDDISK_${id}`);
      const device = attachLoop(fileOf(id));
      plugged.add({ id, vmId: vm.id, device, link, byId });
      setSerial(byId, device, wwn ?? id);
      await symlink(device, link);
    },
    unplugged: ({ id }, vm) => Promise.all(devicesOf(id, vm?.id).map(unplug)),
  };

  return {
    hooks,
    fileOf,
    async stop() {
      await Promise.all([...plugged].map(unplug));
      await rm(folder, { recursive: true, force: true });
    },
  };
}
