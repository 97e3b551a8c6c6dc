import { randomUUID } from "node:crypto";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { ROOT, STOWAGE } from "../support/build.ts";
import { onPath, skipUnlessRoot } from "../support/components.ts";
import { callCsi, loopDevices, MIB, mountAccess, nodeVolume, refusal, startPlugin } from "../support/csi.ts";
import { startSandbox } from "../support/sandbox.ts";
import { until } from "../support/wait.ts";

describe.skipIf(skipUnlessRoot)("the node service with disks in trouble", () => {
  let box, disks, plugin, shims;
  const volumeOn = (disk, volumeCapability = mountAccess(), publishContext = {}) =>
    nodeVolume(box, plugin, { volumeId: disk.id, volumeCapability, publishContext });
  const shim = (program, script) => {
    writeFileSync(join(shims, program), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
    onTestFinished(() => rmSync(join(shims, program), { force: true }));
  };
  /** Published as `a`, with one file. */
  async function inUse(fsType, publishContext) {
    const disk = disks.plug({ mib: 320 });
    const volume = volumeOn(disk, mountAccess(fsType), publishContext);
    await volume.stage();
    await volume.publish("a");
    await volume.write("a/file", "kept");
    await box.run("sync", "-f", volume.at("a"));
    return { disk, volume };
  }
  const release = (volume) => volume.unpublish("a").then(() => volume.unstage());
  /** As a monitoring agent's container does. */
  async function copyMounts() {
    const holder = box.start(randomUUID(), ["unshare", "--mount", "sh", "-c", "echo held; exec sleep 600"]);
    onTestFinished(() => holder.stop("SIGKILL"));
    await until("the copy", () => holder.log());
    return holder;
  }

  beforeAll(async () => {
    box = await startSandbox();
    disks = loopDevices(box);
    shims = box.mkdir("shims");
    const PATH = `${shims}:${disks.nodeVariables.PATH}`;
    plugin = await startPlugin(box, "node", { ...disks.nodeVariables, DEVICE_WAIT_SECONDS: "0.2", PATH });
  });
  afterAll(async () => {
    await box?.stop();
    disks?.unplugAll();
  });

  test("xfs and ext4 are made without the features that RHEL 7's kernel lacks", async () => {
    const rhel7 = { "stowage.internal/oldest-kernel": "3.10" };
    const [xfs, ext4] = [await inUse("xfs", rhel7), await inUse("ext4", rhel7)];
    const geometry = await box.run("xfs_info", xfs.volume.staging);
    expect(geometry).toContain("crc=1");
    expect(geometry).not.toMatch(/(bigtime|inobtcount|reflink|rmapbt|sparse|nrext64|exchange|parent|metadir)=1/);
    const header = await box.run("dumpe2fs", "-h", ext4.disk.device);
    expect(header).toMatch(/features: .*has_journal.* extent 64bit/);
    expect(header).not.toMatch(/metadata_csum_seed|orphan_file/);
  });

  test("ext4 is mounted before it is grown, and is left alone if that fails", async () => {
    const { disk, volume } = await inUse("ext4");
    await release(volume);
    disk.grow(640);
    const calls = join(box.folder, "resize2fs.calls");
    shim("resize2fs", `findmnt -no TARGET "$1" >> ${calls} || echo unmounted >> ${calls}; echo broke >&2; exit 1`);
    await expect(volume.stage()).rejects.toThrow("broke");
    expect(readFileSync(calls, "utf8")).toBe(`${volume.staging}\n`);
    expect(volume.mounts()).toEqual([]);
  });

  test("ext4 that another mount namespace still holds is mounted without a check", async () => {
    const { disk, volume } = await inUse("ext4");
    await copyMounts();
    await release(volume);
    disk.grow(640);
    await volume.stage();
    expect(await volume.read("staging/file")).toBe("kept");
  });

  test("ext4 with errors that e2fsck leaves is not mounted", async () => {
    const { disk, volume } = await inUse("ext4");
    await release(volume);
    await box.shell(`debugfs -w -R "clri <2>" "$0"; debugfs -w -R "ssv state 2" "$0"`, disk.device);
    await expect(volume.stage()).rejects.toThrow(`e2fsck ${disk.device}`);
    expect(volume.mounts()).toEqual([]);
  });

  test.each(["ext4", "xfs"])("%s on a disk that is attached read-only mounts, over repeated calls", async (fsType) => {
    const { disk, volume } = await inUse(fsType);
    await release(volume);
    disk.protect();
    for (const call of [volume.stage, volume.stage, () => volume.publish("a"), () => volume.publish("a")]) await call();
    expect(await volume.read("a/file")).toBe("kept");
    await expect(volume.write("a/file", "x")).rejects.toThrow("Read-only");
    expect(await volume.condition("a")).toMatchObject({ abnormal: false });
  });

  test("a disk whose link is missing still grows", async () => {
    const { disk, volume } = await inUse("xfs");
    rmSync(join(disks.folder, `scsi-0QEMU_QEMU_HARDDISK_${disk.id}`));
    disk.grow(640);
    expect(await volume.expand("a", 640 * MIB)).toEqual({ capacityBytes: 640 * MIB });
  });

  const shutDown = ({ volume }) => box.run("xfs_io", "-x", "-c", "shutdown", volume.staging);
  const raiseError = ({ disk }) =>
    box.shell(
      'mount -o remount,errors=remount-ro "$0"; echo test > /sys/fs/ext4/${0##*/}/trigger_fs_error',
      disk.device,
    );
  const replug = ({ disk }) => disk.replug();

  test.each([
    ["xfs", "has shut down", shutDown],
    ["ext4", "has turned read-only", raiseError],
    ["xfs", "was unplugged", replug],
    ["ext4", "was unplugged", replug],
  ])("%s that %s is reported, withheld while in use, and then mounted afresh", async (fsType, words, strike) => {
    const { disk, volume } = await inUse(fsType);
    expect(await volume.condition("a")).toMatchObject({ abnormal: false });
    await strike({ disk, volume });
    await until("the condition", async () => (await volume.condition("a")).abnormal, { timeout: 20_000 });
    expect((await volume.condition("a")).message).toContain(words);
    const broken = { status: "INACCESSIBLE", reason: "MountBroken", message: expect.stringContaining(words) };
    expect(await volume.health("a")).toEqual([broken]);
    const inTheWay = refusal("FAILED_PRECONDITION", `in use by ${volume.at("a")}`);
    await expect(volume.publish("b")).rejects.toMatchObject(inTheWay);
    await expect(volume.stage()).rejects.toMatchObject(inTheWay);

    await volume.unpublish("a");
    await volume.publish("b");
    await volume.write("b/more", "new");
    expect(await volume.read("b/file")).toBe("kept");
    expect(await volume.condition("b")).toMatchObject({ abnormal: false });
    expect([await volume.health("b"), await volume.health("a")]).toEqual([[], []]);
  });

  test("only the disks that kubelet has mounted for this driver count as its own", async () => {
    const devices = {};
    for (const driverName of ["a.b", "other.test"]) {
      const disk = disks.plug();
      const home = box.mkdir("kubernetes.io/csi", driverName);
      writeFileSync(join(home, "vol_data.json"), JSON.stringify({ driverName, volumeHandle: disk.id }));
      await volumeOn(disk).stage({ stagingTargetPath: join(home, "globalmount") });
      devices[driverName] = basename(disk.device);
    }
    const script = `const { hardwareOf } = await import("${ROOT}/src/csi/node/attach-limit.ts");
      console.log(String(await hardwareOf({ driverName: "a.b" }).ownDisks()));`;
    const own = await box.run(join(ROOT, "node_modules/.bin/tsx"), "--input-type=module", "-e", script);
    expect(own.trim()).toBe(devices["a.b"]);
  });

  test("a shut-down file system that another namespace holds is not published until that lets go", async () => {
    const { volume } = await inUse("xfs");
    const holder = await copyMounts();
    await shutDown({ volume });
    await volume.unpublish("a");
    await expect(volume.publish("b")).rejects.toThrow();
    expect(volume.mounts()).toEqual([]);
    await holder.stop("SIGKILL");
    await until("the publish", () => volume.publish("b"));
    expect(await volume.read("b/file")).toBe("kept");
  });

  test("a publish does not format a disk that was never staged", async () => {
    const volume = volumeOn(disks.plug());
    await box.run("mkdir", volume.staging);
    await expect(volume.publish("a")).rejects.toMatchObject(refusal("FAILED_PRECONDITION", "not staged"));
  });

  describe("a disk with stale bytes", () => {
    const newOnBoot = (id = readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim()) => ({
      "stowage.internal/new-on-boot": id,
    });
    async function stale() {
      const disk = disks.plug({ mib: 320 });
      await box.shell('yes stale | dd of="$0" bs=4096 seek=1 count=256 iflag=fullblock', disk.device);
      return disk;
    }

    test.each(["ext4", "xfs"])("gets %s if the controller says that it is new, but only once", async (fsType) => {
      const disk = await stale();
      const volume = volumeOn(disk, mountAccess(fsType), newOnBoot());
      await volume.stage();
      await volume.write("staging/file", "kept");
      await volume.unstage();
      await box.shell('dd if=/dev/zero of="$0" bs=4096 count=1', disk.device);
      await plugin.crashAndRestart();
      await expect(volume.stage()).rejects.toThrow("holds data");
    });

    test("is formatted again if the first mkfs was cut off", async () => {
      const disk = await stale();
      const volume = volumeOn(disk, mountAccess(), newOnBoot());
      shim("mkfs.ext4", `${onPath("mkfs.ext4")} "$@"; dd if=/dev/zero of=${disk.device} bs=4096 count=1; kill -9 $$`);
      await expect(volume.stage()).rejects.toThrow("SIGKILL");
      rmSync(join(shims, "mkfs.ext4"));
      await volume.stage();
      expect(volume.mounts()).toEqual(["staging"]);
    });

    test("is refused on the word of another boot, or of its PV", async () => {
      const disk = await stale();
      await expect(volumeOn(disk, mountAccess(), newOnBoot(randomUUID())).stage()).rejects.toThrow("holds data");
      await expect(volumeOn(disk).stage({ volumeContext: newOnBoot() })).rejects.toThrow("holds data");
    });

    test("is refused if they are something that can be recognised", async () => {
      const disk = await stale();
      await box.run("mkswap", disk.device);
      await expect(volumeOn(disk, mountAccess(), newOnBoot()).stage()).rejects.toThrow("holds swap");
    });
  });

  test("the plugin is ready while kubelet has registered it, and states its limit", async () => {
    const [root, READY_FILE] = [box.mkdir("k"), "/run/ready"];
    const [socket, registration] = [join(root, "csi.sock"), join(root, "plugins_registry/a.b-reg.sock")];
    const env = { KUBELET_ROOT: root, CSI_ENDPOINT: socket, PROVISIONER_NAME: "a.b", READY_FILE, MAX_VOLUMES: " 59\n" };
    const daemon = box.start("registering", [process.execPath, STOWAGE, "node"], { env });
    const isReady = () =>
      box.run("test", "-e", READY_FILE).then(
        () => true,
        () => false,
      );
    const notify = (verdict) => until("the socket", () => callCsi(registration, "NotifyRegistrationStatus", verdict));
    await until("the offer", () => existsSync(registration));
    expect(await callCsi(socket, "NodeGetInfo")).toMatchObject({ maxVolumesPerNode: 59 });
    const { capabilities } = await callCsi(socket, "NodeGetCapabilities");
    expect(capabilities).toContainEqual({ rpc: { type: "GET_VOLUME_HEALTH" } });
    expect(await isReady()).toBe(false);

    await callCsi(registration, "GetInfo");
    await until("the reminder", () => daemon.log().includes("kubelet has found the plugin, but"));
    expect(daemon.log()).not.toContain("KUBELET_ROOT");

    for (const end of [() => notify({ error: "no" }), () => daemon.stop("SIGKILL")]) {
      await until("readiness", () => notify({ registered: true }).then(isReady));
      await end();
      await until("its end", async () => !(await isReady()));
    }
  });
});
