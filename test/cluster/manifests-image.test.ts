import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { beforeAll, describe, expect, inject, onTestFinished, test } from "vitest";
import { buildImage, instructions } from "../shipping/dockerfile.ts";
import { skipUnlessRoot } from "../support/components.ts";
import { serviceAccountToken } from "../support/rbac.ts";
import { deploy } from "../support/rig.ts";

/** What src/host and src/copy run, and what mount runs for them. */
const NODE_TOOLS =
  "mount umount mount.glusterfs blkid blockdev nsenter test stat chown mkfs.ext3 mkfs.ext4 dumpe2fs e2fsck resize2fs mkfs.xfs xfs_growfs rsync find dd sync";

describe.skipIf(skipUnlessRoot)("the result of the Dockerfile's steps", () => {
  let image;
  beforeAll(async () => void (image = await buildImage()));

  test("binds a claim as a pod would: non-root, on a read-only root, with a mounted service account", async () => {
    const cluster = inject("cluster");
    const rig = await deploy(cluster, { start: false });
    onTestFinished(() => rig.close());
    const token = await serviceAccountToken(rig.api, rig.namespace);
    // On Debian, /var/run is a link to /run.
    const account = image.path("/run/secrets/kubernetes.io/serviceaccount");
    mkdirSync(account, { recursive: true });
    for (const [file, text] of Object.entries({ token, namespace: rig.namespace, "ca.crt": cluster.access.ca })) {
      writeFileSync(`${account}/${file}`, text);
    }

    const { hostname, port } = new URL(cluster.access.server);
    const env = { KUBECONFIG: "", KUBERNETES_SERVICE_HOST: hostname, KUBERNETES_SERVICE_PORT: port };
    await rig.start(env, { command: image.command(image.entrypoint), args: image.args });
    await rig.provision();
    expect(rig.sim.volumes()).toHaveLength(1);

    expect(image.user).toMatch(/^[1-9]\d*:[1-9]\d*$/);
    await expect(image.run(["touch", "/tmp/file"])).rejects.toThrow("Read-only file system");
    expect(existsSync(image.path("/opt/stowage/node_modules"))).toBe(false);
  });

  test("has the node service's tools from packages that the Dockerfile names, not from the stand-in base", async () => {
    const [, install] = instructions().find(([, text]) => text.includes("apt-get install"));
    const packages = /--no-install-recommends([^&]+)/.exec(install)[1].trim().split(/\s+/);
    const files = await image.run(["dpkg-query", "--listfiles", ...packages]);
    expect(NODE_TOOLS.split(" ").filter((tool) => !files.includes(`bin/${tool}\n`))).toEqual([]);
  });

  test("has lost Python, and nothing that those tools or Gluster's client load", async () => {
    await expect(image.run(["test", "-e", "/usr/bin/python3"])).rejects.toThrow("exited with 1");
    const script = `files="$(which "$@" glusterfs) $(ls /usr/lib/*/glusterfs/*/xlator/mount/fuse.so)"
      head -qn1 $files | grep -a '^#!'; ldd $files /usr/lib/*/glusterfs/*/rpc-transport/socket.so; true`;
    const needs = await image.run(["sh", "-c", script, "sh", ...NODE_TOOLS.split(" ")]);
    expect(needs).toContain("libglusterfs");
    expect(needs).not.toMatch(/python|not found/);
  });
});
