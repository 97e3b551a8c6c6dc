// The programs of a move's two pods, on real file systems and devices, in a sandbox with a network of its own.
import { truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { STOWAGE } from "../support/build.ts";
import { debianPackages, skipUnlessRoot } from "../support/components.ts";
import { KEY, newFileSystem, startCopy } from "../support/copy-programs.ts";
import { attachLoop, detachLoop } from "../support/loop-devices.ts";
import { unique } from "../support/rig.ts";
import { startSandbox } from "../support/sandbox.ts";

const AWKWARD_FILES = `cd "$0"
mkdir -p a/b sticky; echo one > a/linked; ln a/linked a/b/same; ln -s ../missing a/dangling
printf x > "$(printf 'latin-\\351\\377')"; printf y > "$(printf 'two\\nlines')"; printf z > '-n $(id) *'
truncate -s 150M sparse; echo end >> sparse; head -c 300000 /dev/urandom > random; mkfifo pipe
chown 1234:5678 random a; chown -h 7:8 a/dangling; chmod 6751 random; chmod 1777 sticky; chmod 0 a/linked
setfattr -n user.note -v 0x00ff random; setfacl -m u:4321:rx random; setfacl -d -m g:99:rwx a/b
touch -d '2001-02-03 04:05:06.123456789' random a/b; chown 0:2000 .; chmod 2775 .`;

// It shares no code with rsync.
const LISTING = `cd "$0"
find . -printf '%p %y %U:%G %m %n %T@ %l\\n' | sort | cat -v
find . -type f -size -100M -print0 | sort -z | xargs -0 md5sum | cat -v
find . -print0 | sort -z | xargs -0 getfattr -h -d -m '^(user|system)' -e hex | cat -v`;

const WRITE_THROUGH_MMAP = `import mmap, os, sys
path = sys.argv[1]; before = os.stat(path)
with open(path, "r+b") as file: mmap.mmap(file.fileno(), 0)[1000:1004] = b"late"
os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))`;

describe.skipIf(skipUnlessRoot)("stowage copy", () => {
  let box;
  beforeAll(async () => {
    debianPackages(["rsync", "acl", "attr", "python3"]);
    box = await startSandbox();
  });
  afterAll(() => box.stop());

  const fileSystem = (...args) => newFileSystem(box, ...args);

  function device(mib) {
    const file = join(box.folder, unique("disk"));
    writeFileSync(file, "");
    truncateSync(file, mib * 2 ** 20);
    const loop = attachLoop(file);
    onTestFinished(() => detachLoop(loop));
    return loop;
  }

  function connect(source, target) {
    const pass = startCopy(box, source, target);
    onTestFinished(pass.stop);
    return pass;
  }

  test("copies exactly, and misses no write between the passes", async () => {
    const [source, target] = await Promise.all([fileSystem("xfs"), fileSystem("ext4", "50M")]);
    await box.shell(AWKWARD_FILES, source);
    const pass = connect(source, target);
    expect(await pass("first", { mustBeEmpty: true })).toBeUndefined();
    const first = await box.shell(LISTING, source);
    expect(first).toMatch(/system\.posix_acl_default=[^]*user\.note=0x00ff/);
    expect(await box.shell(LISTING, target)).toBe(first);

    await box.run("python3", "-c", WRITE_THROUGH_MMAP, `${source}/random`);
    await box.shell('cd "$0"; cp -p a/linked new; echo two > new; mv new a/b/same; rm pipe; ln sparse again', source);
    expect(await pass("last", { mode: "compare" })).toMatchObject({ code: "Conflict" });
    expect(await box.shell(LISTING, target)).toBe(first);
    expect(await pass("last")).toBeUndefined();
    expect(await box.shell(LISTING, target)).toBe(await box.shell(LISTING, source));
    expect(await box.shell('cmp "$0/sparse" "$1/sparse"; cat "$1/a/linked"', source, target)).toBe("one");
    expect(await pass("last", { mode: "compare" })).toBeUndefined();
  });

  test("stops at a full target, at one that is not empty, and at one that drops attributes", async () => {
    const [source, small, bare] = [await fileSystem("ext4"), await fileSystem("ext4", "8M"), box.mkdir("bare")];
    await box.shell(
      'head -c 20M /dev/urandom > "$0/big"; setfattr -n user.a -v b "$0/big"; mount -t ramfs none "$1"',
      source,
      bare,
    );
    const pass = connect(source, small);
    expect(await pass("first")).toMatchObject({ code: "NoSpace", fix: expect.stringContaining("--size") });
    expect(await pass("first", { mustBeEmpty: true })).toMatchObject({ message: expect.stringContaining("not empty") });
    expect(await connect(source, bare)("first")).toMatchObject({ code: "Refused" });
  });

  test("fails the last pass if something still writes", async () => {
    const [source, target] = [box.mkdir("written"), box.mkdir("behind")];
    const writer = box.start("writer", ["sh", "-c", 'while :; do echo more >> "$0/log"; sleep 0.01; done', source]);
    onTestFinished(() => writer.stop());
    const pass = connect(source, target);
    expect(await pass("first")).toBeUndefined();
    expect(await pass("last")).toMatchObject({ code: "Conflict", message: expect.stringContaining("log") });
  });

  test("copies a raw device to a larger one, and to no smaller one", async () => {
    const [source, target] = [device(16), device(24)];
    const write = (path, mib) =>
      box.shell("dd if=/dev/urandom of=$0 bs=64K seek=$(($1 * 16)) count=3 oflag=direct", path, String(mib));
    await write(source, 3);
    const pass = connect(source, target);
    expect(await pass("first", { mustBeEmpty: true })).toBeUndefined();
    await write(source, 15);
    expect(await pass("last", { mode: "compare" })).toMatchObject({ code: "Conflict" });
    expect(await pass("last")).toBeUndefined();
    await box.run("cmp", "-n", "16M", source, target);
    expect(await pass("first", { mustBeEmpty: true })).toMatchObject({ code: "Refused" });

    const back = connect(target, source);
    expect(await back("first")).toMatchObject({ code: "NoSpace" });
    expect(await back("last", { mode: "compare" })).toBeUndefined();
    await write(target, 20);
    expect(await back("last", { mode: "compare" })).toMatchObject({ code: "Conflict" });
  });

  test("gives nothing to a client without the key", async () => {
    const pass = connect(box.mkdir("secret"), box.mkdir("copy"));
    await pass("first");
    const flags = ["--host", "127.0.0.1", "--port", String(pass.port), "--", "--sender", "-e.LsfxCIvu", ".", "."];
    const open = (key) => box.run("env", `MOVE_KEY=${key}`, process.execPath, STOWAGE, "copy", "connect", ...flags);
    await expect(open("another key")).rejects.toMatchObject({ stdout: "", stderr: expect.stringMatching(/SSL/) });
    expect(await open(KEY).catch(({ stdout }) => stdout)).not.toBe("");
  });
});
