// A machine within the machine: mounts, processes and a network of its own, which all end with it. Tests mount only
// in here, since a mount on the host would be copied into, and held busy by, every sandbox that starts meanwhile.
import { execFile, execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, openSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { rmdir } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { debianPackages } from "./components.ts";

const CONTROL_GROUPS = "/sys/fs/cgroup";

// Its first process ends when the test process does, and the kernel then ends the rest.
const INIT = `set -e
for place in run var/lib var/log; do mkdir -p "$0/$place"; mount --bind "$0/$place" "/$place"; done
mount --bind "$0" "$0"
mkdir -p /run/class/net /run/class/block /run/class/dmi/id
echo "$1" > /run/class/dmi/id/product_uuid
for class in net block; do mount --bind /sys/class/$class /run/class/$class; done
mount --rbind /run/class /sys/class
mount --make-rshared /
ip link set lo up
echo ready
cat`;

/** Its system UUID shows in upper case, as older kernels print it. */
export async function startSandbox({ systemUuid = randomUUID() } = {}) {
  debianPackages(["iproute2", "e2fsprogs", "xfsprogs"]);
  const folder = mkdtempSync(join(tmpdir(), "stowage-box-"));
  const namespaces = ["--mount", "--net", "--pid", "--fork", "--mount-proc"];
  const holder = spawn("unshare", [...namespaces, "bash", "-c", INIT, folder, systemUuid.toUpperCase()], {
    stdio: ["pipe", "pipe", "inherit"],
  });
  const ended = once(holder, "exit");
  await Promise.race([once(holder.stdout, "data"), ended.then(() => Promise.reject(new Error("unshare failed")))]);
  const init = childOf(holder.pid);
  const enter = (hostNetwork) => ["--target", init, "--mount", "--pid", ...(hostNetwork ? [] : ["--net"]), "--"];
  const run = async (...command) => {
    const running = promisify(execFile)("nsenter", [...enter(false), ...command], { maxBuffer: 2 ** 26 });
    running.child.stdin.end();
    return (await running).stdout.trim();
  };

  const controlGroups = [];

  return {
    systemUuid,
    /** Of its first process, by which other programs can name its namespaces. */
    pid: init,
    /** The top control groups under which its daemons put their children. They are shared with the host. */
    controlGroups,
    /** Has the same path inside and outside. */
    folder,
    /** The way from outside to a path as the sandbox sees it. */
    path: (path) => `/proc/${init}/root${path}`,
    mkdir(...parts) {
      mkdirSync(join(folder, ...parts), { recursive: true });
      return join(folder, ...parts);
    },
    run,
    /** `$0`, `$1`… are the further arguments. */
    shell: (script, ...args) => run("sh", "-ec", script, ...args),
    /** The mount points below `prefix`. */
    mounts: (prefix = `${folder}/`) =>
      readFileSync(`/proc/${init}/mountinfo`, "utf8")
        .split("\n")
        .map((line) => line.split(" ")[4])
        .filter((path) => path?.startsWith(prefix)),
    /** Starts a daemon, with its output in `NAME.log`. */
    start(name, command, { env = {}, hostNetwork = false } = {}) {
      const file = join(folder, `${name}.log`);
      const output = openSync(file, "a");
      const options = { stdio: ["ignore", output, output], env: { PATH: process.env.PATH, ...env } };
      const child = spawn("nsenter", [...enter(hostNetwork), ...command], options);
      const exit = once(child, "exit");
      return {
        log: () => readFileSync(file, "utf8"),
        async stop(signal = "SIGTERM") {
          if (child.exitCode === null && child.signalCode === null) process.kill(Number(childOf(child.pid)), signal);
          return (await exit)[0];
        },
      };
    },
    async stop() {
      const groups = controlGroups.length > 0 ? await groupsInUse(run, controlGroups) : [];
      holder.stdin.end();
      await ended;
      for (const group of groups) await rmdir(group).catch(() => {});
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

/** Links two sandboxes, which get the addresses 192.0.2.1 and 192.0.2.2. */
export async function connectBoxes(boxes) {
  const [first, second] = boxes.map(({ pid }) => ["nodes", "netns", pid]);
  execFileSync("ip", ["link", "add", ...first, "type", "veth", "peer", "name", ...second]);
  for (const [index, box] of boxes.entries())
    await box.shell('ip address add "192.0.2.$0/24" dev nodes; ip link set nodes up', String(index + 1));
}

/** The folders of the sandbox's control groups, and their parents, deepest first. Not all of them exist. */
async function groupsInUse(run, tops) {
  const lines = await run("sh", "-c", "cat /proc/[0-9]*/cgroup 2>/dev/null; true");
  const groups = new Set(tops);
  for (const line of lines.split("\n")) {
    const parts = line.split("/").slice(1);
    if (tops.includes(parts[0])) parts.forEach((_, index) => groups.add(parts.slice(0, index + 1).join("/")));
  }
  const hierarchies = ["", ...readdirSync(CONTROL_GROUPS)].map((name) => join(CONTROL_GROUPS, name));
  const deepestFirst = [...groups].sort((one, other) => other.length - one.length);
  return hierarchies.flatMap((hierarchy) => deepestFirst.map((group) => join(hierarchy, group)));
}

function childOf(pid) {
  const [child] = readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").split(" ");
  if (!child) throw new Error(`Process ${pid} has no child`);
  return child;
}

/** The kernel grows a mounted ext4 only for a process with CAP_SYS_RESOURCE, which some machines withhold from root. */
export function canGrowMountedExt4() {
  const effective = /^CapEff:\s*(\w+)/m.exec(readFileSync("/proc/self/status", "utf8"))[1];
  return ((BigInt(`0x${effective}`) >> 24n) & 1n) === 1n;
}
