import { expect, test } from "vitest";
import { memberFiles } from "../../src/host/gluster-clients.ts";
import { parseMountOptions } from "../../src/access/mount-options.ts";
import { MountTable } from "../../src/host/mount-table.ts";

test("options are split at commas, except inside an SELinux context", () => {
  const context = 'context="system_u:object_r:container_file_t:s0:c1,c2"';
  expect(parseMountOptions([" noatime, discard,\n", "", `'ro'`, `${context},nodev`])).toEqual([
    "noatime",
    "discard",
    "ro",
    context,
    "nodev",
  ]);
});

test.each([
  "--bind",
  "-o",
  "a b",
  "a=$(b c)",
  "a=b\tc",
  'a="b',
  "BIND",
  "X-mount.subdir=a",
  "loop=/dev/loop0",
  "rshared",
])("the option %j is refused", (option) =>
  expect(() => parseMountOptions([`noatime,${option}`])).toThrow(/^mount option /),
);

test.each(["xlator-option=*.address-family=inet6", "log-file=/var/log/données~1.log", "a=$(b);'c'"])(
  "the option %j is passed on as text",
  (option) => expect(parseMountOptions([option])).toEqual([option]),
);

test.each([
  ["version 2", "0::/init.scope", ["/sys/fs/cgroup/unified/init.scope"]],
  [
    "version 1, where one hierarchy is not mounted",
    "3:cpuacct,cpu:/\n2:name=systemd:/lxc/init.scope\n1:pids:/",
    ["/sys/fs/cgroup/cpu,cpuacct", "/sys/fs/cgroup/systemd/init.scope"],
  ],
])("control groups of %s are found in their hierarchies", (_, groups, folders) => {
  const table = new MountTable(`2 1 0:2 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw
3 1 0:3 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
4 1 0:4 /lxc /sys/fs/cgroup/systemd rw - cgroup cgroup rw,xattr,name=systemd`);
  expect(memberFiles(groups, table)).toEqual(folders.map((folder) => `${folder}/cgroup.procs`));
});

// Kubelet's folder is a shared bind of /data/kubelet, so the kernel shows each mount below it at both paths.
const MIRRORED = String.raw`1 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
2 1 8:1 /data/kubelet /kubelet rw shared:1 - ext4 /dev/sda1 rw
3 2 8:16 / /kubelet/staging rw shared:5 - xfs /dev/sdb rw
4 1 8:16 / /data/kubelet/staging rw shared:5 - xfs /dev/sdb rw
5 2 8:16 /sub /kubelet/a\040pod ro shared:5 master:2 - xfs /dev/sdb rw
7 6 0:9 / /stack rw - tmpfs upper rw
6 1 0:8 / /stack rw - tmpfs lower rw
`;

test("a staging mount seen through a second path is not a user of itself, but a bind of a part of it is", () => {
  const table = new MountTable(MIRRORED);
  expect(table.bindsOf(table.at("/kubelet/staging")).map(({ path }) => path)).toEqual(["/kubelet/a pod"]);
});

test("of stacked mounts the uppermost counts, in whatever order they are listed", () => {
  expect(new MountTable(MIRRORED).at("/stack").source).toBe("upper");
});
