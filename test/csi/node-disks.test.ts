import { createHash, randomBytes, randomUUID } from "node:crypto";
import { existsSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { skipUnlessRoot } from "../support/components.ts";
import { blockAccess, loopDevices, MIB, mountAccess, nodeVolume, refusal, startPlugin } from "../support/csi.ts";
import { canGrowMountedExt4, startSandbox } from "../support/sandbox.ts";
import { sleep, until } from "../support/wait.ts";

describe.skipIf(skipUnlessRoot)("the node service with disks", () => {
  let box, disks, plugin, shims;
  const start = (env) =>
    startPlugin(box, "node", { ...disks.nodeVariables, PATH: `${shims}:${disks.nodeVariables.PATH}`, ...env });
  const volumeOn = (disk, volumeCapability = mountAccess(), through = plugin) =>
    nodeVolume(box, through, { volumeId: disk.id, volumeCapability });
  const fingerprint = (disk) => createHash("sha1").update(readFileSync(disk.device)).digest("hex");
  const totalMib = async (volume, name) => (await volume.stats(name))[0].total / MIB;

  beforeAll(async () => {
    box = await startSandbox();
    disks = loopDevices(box);
    shims = box.mkdir("shims");
    plugin = await start({ DEVICE_WAIT_SECONDS: "0.2" });
  });
  afterAll(async () => {
    await box?.stop();
    disks?.unplugAll();
  });

  test.each([
    ["", "ext4"],
    [" XFS\n", "xfs"],
    ["ext3", "ext3"],
  ])("formats a blank disk as %j, and keeps its files over repeated calls and restarts", async (typed, fsType) => {
    const volume = volumeOn(disks.plug({ mib: 320 }), mountAccess(typed));
    await Promise.all([volume.stage(), volume.stage(), volume.stage()]);
    await Promise.all([volume.publish("a"), volume.publish("a")]);
    expect(await box.run("findmnt", "-no", "FSTYPE", volume.at("a"))).toBe(fsType);
    await volume.write("a/file", "kept");

    await plugin.crashAndRestart();
    await volume.stage();
    await volume.publish("a");
    expect(volume.mounts()).toEqual(["staging", "a"]);
    await Promise.all([volume.unpublish("a"), volume.unpublish("a")]);
    await Promise.all([volume.unstage(), volume.unstage()]);
    expect(volume.mounts()).toEqual([]);
    expect(existsSync(volume.at("a"))).toBe(false);

    await volume.stage({ volumeCapability: mountAccess() });
    await volume.publish("b");
    expect(await volume.read("b/file")).toBe("kept");
  });

  test("mount options reach readers too, and only the reader is read-only", async () => {
    const volume = volumeOn(disks.plug(), mountAccess("ext4", undefined, ["noexec, nosuid", "commit=7"]));
    await volume.stage();
    await volume.publish("a reader", { readonly: true });
    await volume.publish("writer");
    await volume.write("writer/file", "new");
    expect(await volume.read("a reader/file")).toBe("new");
    await expect(volume.write("a reader/file", "x")).rejects.toThrow("Read-only");
    expect(await box.run("findmnt", "-no", "OPTIONS", volume.at("a reader"))).toMatch(/^ro,nosuid,noexec,.*commit=7/);
    await expect(volume.publish("a reader")).rejects.toMatchObject(refusal("ALREADY_EXISTS"));
    await expect(volume.publish("writer", { readonly: true })).rejects.toMatchObject(refusal("ALREADY_EXISTS"));
    await volume.unpublish("a reader");
    expect(volume.mounts()).toEqual(["staging", "writer"]);
  });

  test("unstaging writes everything out, even if another mount namespace keeps a copy of the mount", async () => {
    const [disk, text] = [disks.plug(), randomUUID()];
    const volume = volumeOn(disk);
    await volume.stage();
    const holder = box.start("holder", ["unshare", "--mount", "sh", "-c", "echo held; exec sleep 600"]);
    await until("the copy", () => holder.log());
    await volume.write("staging/file", text);
    await volume.unstage();
    const isWritten = readFileSync(disk.image).includes(text);
    await holder.stop("SIGKILL");
    expect(isWritten).toBe(true);
  });

  test.each([
    ["ext4", ["commit=7"]],
    ["xfs", []],
  ])("of the readers of a copy of %s in use, only the first writes, to replay the journal", async (fsType, options) => {
    const [disk, copy] = [disks.plug({ mib: 320 }), disks.plug({ mib: 320 })];
    const source = volumeOn(disk, mountAccess(fsType));
    await source.stage();
    await box.shell('echo last > "$0/file"; sync "$0/file" "$0"', source.staging);
    await box.run("dd", `if=${disk.image}`, `of=${copy.image}`, "bs=1M", "conv=notrunc,sparse", "status=none");
    await source.unstage();

    const reader = volumeOn(copy, mountAccess(fsType, "MULTI_NODE_READER_ONLY", options));
    /** Resolves with the file's text, and whether the disk was written to. */
    async function readAs(journal) {
      const before = statSync(copy.image).mtimeMs;
      await reader.stage({ publishContext: { "stowage.internal/journal": journal } });
      await expect(reader.write("staging/other", "x")).rejects.toThrow("Read-only");
      const text = await reader.read("staging/file").catch(() => undefined);
      await reader.unstage();
      return [text, statSync(copy.image).mtimeMs !== before];
    }
    expect(await readAs("wait")).toEqual([undefined, false]);
    expect(await readAs("replay")).toEqual(["last", true]);
    expect(await readAs("replay")).toEqual(["last", false]);
    expect(await readAs("wait")).toEqual(["last", false]);
    expect(await box.run("blockdev", "--getro", copy.device)).toBe("0");
  });

  test("a bad mount option fails with a fix, and its value is not logged", async () => {
    const volume = volumeOn(disks.plug(), mountAccess("ext4", undefined, ["password=hunter2"]));
    await expect(volume.stage()).rejects.toMatchObject(refusal("INTERNAL", "Check the mount options"));
    expect(plugin.log()).toContain("Check the mount options");
    expect(plugin.log()).not.toContain("hunter2");
  });

  test("a second staging of one disk is not taken for a publish", async () => {
    const volume = volumeOn(disks.plug());
    await volume.stage();
    await volume.stage({ stagingTargetPath: volume.at("second") });
    await volume.publish("a", { stagingTargetPath: volume.at("second") });
    await volume.unstage();
    await expect(volume.unstage(volume.at("second"))).rejects.toMatchObject(
      refusal("FAILED_PRECONDITION", volume.at("a")),
    );
  });

  test("a volume that is not staged, or another one, is never published", async () => {
    const [volume, other] = [volumeOn(disks.plug()), volumeOn(disks.plug())];
    await expect(volume.publish("a")).rejects.toMatchObject(refusal("FAILED_PRECONDITION", "not staged"));
    await other.stage();
    const elsewhere = { stagingTargetPath: other.staging };
    await expect(volume.publish("a", elsewhere)).rejects.toMatchObject(refusal("FAILED_PRECONDITION", "not staged"));
    await expect(volume.stage(elsewhere)).rejects.toMatchObject(refusal("ALREADY_EXISTS"));
    expect(volume.mounts()).toEqual([]);
  });

  test("a single-writer volume takes one user", async () => {
    const volume = volumeOn(disks.plug(), mountAccess("", "SINGLE_NODE_SINGLE_WRITER"));
    await volume.stage();
    await volume.publish("a");
    await volume.publish("a");
    await expect(volume.publish("b")).rejects.toMatchObject(refusal("FAILED_PRECONDITION", volume.at("a")));
  });

  test("files left in an unmounted target are not removed", async () => {
    const volume = volumeOn(disks.plug());
    await box.run("mkdir", volume.at("a"));
    await volume.write("a/file", "mine");
    await expect(volume.unpublish("a")).rejects.toMatchObject(refusal("INTERNAL", "Move them away"));
    expect(await volume.read("a/file")).toBe("mine");
  });

  test("a raw disk is handed over unformatted, protected from readers, and grows", async () => {
    const disk = disks.plug();
    const volume = volumeOn(disk, blockAccess());
    await volume.stage();
    await volume.stage();
    await volume.publish("reader", { readonly: true });
    await expect(volume.write("reader", "x")).rejects.toThrow();
    await volume.publish("writer");
    await volume.publish("writer");
    await volume.write("writer", "raw bytes");
    expect(await box.run("head", "-c9", volume.at("reader"))).toBe("raw bytes");

    disk.grow(96);
    expect(await volume.expand("writer", 96 * MIB)).toEqual({ capacityBytes: 96 * MIB });
    expect(await totalMib(volume, "writer")).toBe(96);
    await volume.unpublish("writer");
    await expect(volume.unstage()).rejects.toMatchObject(refusal("FAILED_PRECONDITION", volume.at("reader")));
    await volume.unpublish("reader");
    await volume.publish("reader", { readonly: true });
    await volume.unpublish("reader");
    await volume.unstage();
    expect(await box.run("ls", "-A", volume.staging)).toBe("");
    expect(await box.run("blockdev", "--getro", disk.device)).toBe("0");
    await expect(box.run("blkid", "-p", disk.device)).rejects.toMatchObject({ code: 2 });
  });

  test("a raw disk may be shared between nodes", async () => {
    const disk = disks.plug();
    const volume = volumeOn(disk, blockAccess("MULTI_NODE_MULTI_WRITER"));
    await volume.stage();
    await volume.publish("a");
    await volume.write("a", "shared");
    expect(await box.run("head", "-c6", disk.device)).toBe("shared");
  });

  test("statistics follow the files, and only at the volume's own paths", async () => {
    const [volume, other] = [volumeOn(disks.plug()), volumeOn(disks.plug())];
    await Promise.all([volume.stage(), other.stage()]);
    const [bytes, inodes] = await volume.stats("staging");
    await box.shell('head -c 8M /dev/zero > "$0"; sync -f "$0"', volume.at("staging/file"));
    const [bytesAfter, inodesAfter] = await volume.stats("staging");
    expect(Math.round((bytesAfter.used - bytes.used) / MIB)).toBe(8);
    expect(inodesAfter).toMatchObject({ unit: "INODES", used: inodes.used + 1, available: inodes.available - 1 });
    await expect(volume.stats(join("..", "..", other.staging.slice(box.folder.length)))).rejects.toMatchObject(
      refusal("NOT_FOUND"),
    );
  });

  test.each(["xfs", "ext4"])("%s grows while mounted, or says why not, and at its next mount", async (fsType) => {
    const disk = disks.plug({ mib: 320 });
    const volume = volumeOn(disk, mountAccess(fsType));
    await volume.stage();
    await volume.publish("a", { readonly: true });
    await volume.write("staging/file", "kept");
    await expect(volume.expand("a", 640 * MIB)).rejects.toMatchObject(refusal("UNAVAILABLE", "320Mi, not yet 640Mi"));

    disk.grow(640);
    if (fsType === "xfs" || canGrowMountedExt4()) {
      await volume.expand("a", 640 * MIB);
      expect(await volume.expand("a", 640 * MIB)).toEqual({ capacityBytes: 640 * MIB });
      expect(await totalMib(volume, "a")).toBeGreaterThan(550);
    } else {
      await expect(volume.expand("a", 640 * MIB)).rejects.toMatchObject(refusal("INTERNAL", "CAP_SYS_RESOURCE"));
    }

    await volume.unpublish("a");
    await volume.unstage();
    disk.grow(960);
    await volume.stage();
    expect(await totalMib(volume, "staging")).toBeGreaterThan(850);
    expect(await volume.read("staging/file")).toBe("kept");
    expect(await volume.expand("staging", 960 * MIB)).toEqual({ capacityBytes: 960 * MIB });
  });

  test("a disk that lacks only a LUKS header finishes growing, and one that lacks more does not", async () => {
    const disk = disks.plug({ mib: 1022 });
    const volume = volumeOn(disk, mountAccess("xfs"));
    await volume.stage();
    await expect(volume.expand("staging", 2048 * MIB)).rejects.toMatchObject(refusal("UNAVAILABLE", "not yet 2Gi"));
    disk.grow(2000);
    await expect(volume.expand("staging", 2048 * MIB)).rejects.toMatchObject(refusal("UNAVAILABLE", "not yet 2Gi"));
    disk.grow(2032);
    expect(await volume.expand("staging", 2048 * MIB)).toEqual({ capacityBytes: 2032 * MIB });
    expect(await totalMib(volume, "staging")).toBeGreaterThan(1900);
  });

  describe("finds a disk", () => {
    const short = (disk) => disk.id.slice(0, 20);

    test.each(["virtio-", "scsi-0QEMU_QEMU_HARDDISK_"])("by a short %s link", async (prefix) => {
      const [disk, partition] = [disks.plug({ link: false }), disks.plug({ link: false })];
      disk.link(prefix + short(disk));
      partition.link(`${prefix}${short(disk)}-part1`);
      const volume = volumeOn(disk);
      await volume.stage({ volumeId: disk.id.toUpperCase() });
      expect(await box.run("findmnt", "-no", "SOURCE", volume.staging)).toBe(disk.device);
    });

    test.each([
      ["virtio", (id) => `virtio-${id}`],
      ["SCSI", (id) => `scsi-0QEMU_QEMU_HARDDISK_${id}`],
      ["WWN", (id) => `wwn-0x${id.replaceAll("-", "")}`],
    ])("by its whole id in a %s link, whatever another driver left in its contexts", async (_, nameOf) => {
      const [disk, decoy] = [disks.plug({ link: false }), disks.plug()];
      disk.link(nameOf(disk.id));
      decoy.link(`${nameOf(disk.id)}-part1`);
      const volume = volumeOn(disk);
      const volumeContext = { backend: "cinder", type: "vSphere CNS Block Volume" };
      await volume.stage({ volumeContext, publishContext: { DevicePath: decoy.device } });
      expect(await box.run("findmnt", "-no", "SOURCE", volume.staging)).toBe(disk.device);
    });

    test.each([
      ["an id", randomUUID(), mountAccess("xfs")],
      ["a path", "[Data Store] kubevols/Disk-1.vmdk", mountAccess("xfs")],
      ["a path, and it is raw", "[Data Store] kubevols/Disk-2.vmdk", blockAccess()],
    ])("by the WWN in the publish context when its handle is %s", async (_, volumeId, volumeCapability) => {
      const disk = disks.plug({ mib: 320, link: false });
      const publishContext = { diskUUID: disk.id.toUpperCase() };
      const volume = nodeVolume(box, plugin, { volumeId, volumeCapability, publishContext });
      await expect(volume.stage()).rejects.toMatchObject(refusal("NOT_FOUND", "disk.EnableUUID"));
      disk.link(`wwn-0x${disk.id.replaceAll("-", "")}`);
      disk.answerAs(disk.id.replaceAll("-", ""));
      await volume.stage();
      await volume.publish("a");
      disk.grow(640);
      expect(await volume.expand("a", 640 * MIB)).toEqual({ capacityBytes: 640 * MIB });
      expect(await totalMib(volume, "a")).toBeGreaterThan(550);
    });

    test("whose link comes late, and keeps its files", async () => {
      const disk = disks.plug();
      const volume = volumeOn(disk, mountAccess(), await start());
      await volume.stage();
      await volume.write("staging/file", "kept");
      await volume.unstage();
      rmSync(join(disks.folder, `scsi-0QEMU_QEMU_HARDDISK_${disk.id}`));
      await Promise.all([volume.stage(), sleep(300).then(() => disk.link())]);
      expect(await volume.read("staging/file")).toBe("kept");
    });

    test("or gives up, and takes no other", async () => {
      await expect(volumeOn({ id: randomUUID() }).stage()).rejects.toMatchObject(refusal("NOT_FOUND", "attached"));
    });

    test("but not by a short link that belongs to a disk with a like id", async () => {
      const other = disks.plug();
      other.link(`virtio-${short(other)}`);
      const id = short(other) + randomUUID().slice(20);
      await expect(volumeOn({ id }).stage()).rejects.toMatchObject(refusal("NOT_FOUND"));
    });

    test.each([
      ["is another disk", randomUUID()],
      ["reports no serial or WWN", undefined],
    ])("but not by a link to a device that %s", async (words, serial) => {
      const disk = disks.plug({ mib: 16 });
      const before = fingerprint(disk);
      disk.answerAs(serial);
      for (const capability of [mountAccess(), blockAccess()]) {
        const volume = volumeOn(disk, capability);
        await expect(volume.stage()).rejects.toMatchObject(refusal("NOT_FOUND", `${disk.device}, which ${words}`));
        expect(volume.mounts()).toEqual([]);
      }
      expect(fingerprint(disk)).toBe(before);
    });

    test("but does not choose between two", async () => {
      const [disk, other] = [disks.plug(), disks.plug({ link: false })];
      other.link(`virtio-${short(disk)}`);
      other.answerAs(short(disk));
      await expect(volumeOn(disk).stage()).rejects.toMatchObject(refusal("INTERNAL", other.device));
    });
  });

  describe("writes nothing to a disk", () => {
    const ext4 = 'mkfs.ext4 -q "$0"';
    const expectUntouched = async (disk, capability, words) => {
      const before = fingerprint(disk);
      await expect(volumeOn(disk, capability).stage()).rejects.toThrow(words);
      expect(fingerprint(disk)).toBe(before);
    };

    test.each([
      ["finds nothing", "exit 2", "holds data"],
      ["says nothing", "exit 0", "blkid exited with 0"],
      ["fails", "echo 'I/O error' >&2; exit 4", "I/O error"],
      ["is unsure", "exit 8", "blkid exited with 8"],
      ["is killed", "kill -9 $$", "SIGKILL"],
    ])("with files when the probe %s", async (_, script, words) => {
      const disk = disks.plug({ mib: 16 });
      await box.shell(ext4, disk.device);
      writeFileSync(join(shims, "blkid"), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
      await expectUntouched(disk, mountAccess(), words).finally(() => rmSync(join(shims, "blkid")));
    });

    test.each([
      ["a wiped superblock", `${ext4}; dd if=/dev/zero of="$0" bs=4096 count=1`, "", "holds data"],
      ["data at its end", `echo ${randomBytes(8).toString("hex")} | dd of="$0" bs=1M seek=15`, "", "holds data"],
      ["a partition table", `printf '\\125\\252' | dd of="$0" bs=1 seek=510`, "", "partition table"],
      ["swap space", 'mkswap "$0"', "", "holds swap"],
      ["another file system", ext4, "xfs", "holds ext4, not xfs"],
    ])("with %s", async (_, script, fsType, words) => {
      const disk = disks.plug({ mib: 16 });
      await box.shell(script, disk.device);
      await expectUntouched(disk, mountAccess(fsType), words);
    });

    test("that takes another's place while it is probed", async () => {
      const disk = disks.plug({ mib: 16 });
      const serialFile = join(disks.folder, "hypervisor", basename(disk.device));
      writeFileSync(join(shims, "blkid"), `#!/bin/sh\necho another > ${serialFile}; exit 2\n`, { mode: 0o755 });
      await expectUntouched(disk, mountAccess(), "was unplugged").finally(() => rmSync(join(shims, "blkid")));
    });

    test("that is blank and wanted read-only", () =>
      expectUntouched(disks.plug({ mib: 16 }), mountAccess("", "SINGLE_NODE_READER_ONLY"), "never formatted"));

    test("for an unknown file system or a shared access mode", async () => {
      const disk = disks.plug({ mib: 16 });
      await expectUntouched(disk, mountAccess("btrfs"), "Use ext4 or xfs");
      await expectUntouched(disk, mountAccess("", "MULTI_NODE_MULTI_WRITER"), "one node at a time");
    });
  });
});
