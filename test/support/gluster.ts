// A real GlusterFS server inside a sandbox. Only the sandbox's own network reaches it.
import { chmodSync, chownSync } from "node:fs";
import { debianPackages } from "./components.ts";
import { until } from "./wait.ts";

/** All three are the one server, and are the addresses that the Heketi simulator gives out. */
export const GLUSTER_HOSTS = ["192.0.2.11", "192.0.2.12", "192.0.2.13"];

export async function startGluster(box) {
  debianPackages(["glusterfs-server", "glusterfs-client"]);
  // glusterd refuses bricks on a loopback address.
  await box.shell(
    `ip link add storage type veth peer name storage-peer
    for address in "$0" "$@"; do ip address add "$address/32" dev storage; done
    ip link set storage up
    ip link set storage-peer up
    mkdir -p /var/log/glusterfs /run/gluster`,
    ...GLUSTER_HOSTS,
  );
  box.start("glusterd", ["glusterd", "--no-daemon"]);
  const gluster = (...args) => box.run("gluster", "--mode=script", ...args);
  await until("glusterd", () => gluster("pool", "list"), { interval: 200 });

  // glusterd refuses a command while another is running.
  let last = Promise.resolve();
  const inTurn = (work) => (last = last.then(work, work));

  const create = ({ name, gid }) =>
    inTurn(async () => {
      const brick = box.mkdir("bricks", name);
      // This is what Heketi does to a brick for a volume with a group.
      if (gid) chownSync(brick, 0, gid);
      if (gid) chmodSync(brick, 0o2775);
      await gluster("volume", "create", name, `${GLUSTER_HOSTS[0]}:${brick}`, "force");
      await gluster("volume", "start", name);
      return brick;
    });
  const remove = ({ name }) =>
    inTurn(async () => {
      await gluster("volume", "stop", name);
      await gluster("volume", "delete", name);
    });

  return {
    /** Resolves with the brick's folder. */
    create,
    /** Runs a `gluster volume` command, such as `stop NAME`. */
    volume: (...args) => inTurn(() => gluster("volume", ...args)),
    /** For the Heketi simulator, so that its file volumes are real ones. */
    hooks: { create, delete: remove },
    volumes: async () => (await gluster("volume", "list")).split("\n").filter((line) => /^\S+$/.test(line)),
    /** Ends the FUSE client of a mount, as the end of its container would. */
    killClient: (path) =>
      box.shell(
        `for process in /proc/[0-9]*; do
          if [ "$(cat $process/comm)" = glusterfs ] && grep -qzxF "$0" $process/cmdline; then kill -9 \${process#/proc/}; fi
        done 2>/dev/null`,
        path,
      ),
  };
}
