// `npm run release` into a real registry, and then an install from there whose image kubelet pulls.
import { readFileSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { version } from "../../package.json" with { type: "json" };
import {
  containerOf,
  copyOfProject,
  helmPath,
  newFolder,
  parseObjects,
  succeed,
  userEnvironment,
} from "../shipping/tools.ts";
import { addBaseImage, installBaseImage } from "../support/base-image.ts";
import { ROOT } from "../support/build.ts";
import { skipUnlessRoot } from "../support/components.ts";
import { OPEN_KUBELET, socketToKubelet, startKubeletTunnel } from "../support/conformance/kubelet-tunnel.ts";
import { startControlPlane } from "../support/control-plane.ts";
import { heketiBehind } from "../support/csi-backends.ts";
import { connectSandbox, relayInto, SERVICE_NETWORK, startWorkloadControllers } from "../support/kubelet-workloads.ts";
import { startKubelet } from "../support/kubelet.ts";
import { runCommand, runStowage } from "../support/process.ts";
import { startRegistry } from "../support/registry.ts";
import { startSandbox } from "../support/sandbox.ts";
import { commandsOf, openShell } from "../support/walkthrough.ts";

/** What src/host and src/copy run, and what mount runs for them. */
const NODE_TOOLS =
  `mount umount mount.glusterfs glusterfs blkid blockdev nsenter unshare mv test stat chown sg_inq mkfs.ext3
  mkfs.ext4 dumpe2fs e2fsck resize2fs mkfs.xfs xfs_growfs rsync find dd sync`.split(/\s+/);

describe.skipIf(skipUnlessRoot)("a release", { timeout: 900_000 }, () => {
  let cluster, tunnel, registry, box, source, release, first;
  const cleanUps = [];
  const file = (suffix) => join(source, "release", `stowage-${version}${suffix}`);

  beforeAll(async () => {
    installBaseImage();
    tunnel = await startKubeletTunnel(newFolder());
    [cluster, registry, box] = await Promise.all([
      startControlPlane({ serviceNetwork: SERVICE_NETWORK, apiServerFlags: tunnel.apiServerFlags }),
      startRegistry(),
      startSandbox(),
    ]);
    cleanUps.push(cluster.stop, registry.stop);
    source = copyOfProject();
    symlinkSync(join(ROOT, "node_modules"), join(source, "node_modules"));
    const PATH = [dirname(helmPath()), dirname(cluster.info.programs.kubectl), process.env.PATH].join(":");
    const env = { ...userEnvironment(), PATH, SSL_CERT_FILE: registry.caFile, BUILDAH_ISOLATION: "chroot" };
    // Buildah's mounts and images stay in the sandbox, and its network is this machine's.
    const inBox = ["--target", box.pid, "--mount", "--pid", `--wdns=${source}`, "npm", "run", "-s", "release", "--"];
    const baseImage = await addBaseImage(box);
    release = (...args) => runCommand("nsenter", [...inBox, "--base-image", baseImage, ...args], { env });
    first = await release("--push", ` oci://${registry.host}/`);
    expect(first.code, first.stderr.slice(-3000)).toBe(0);
  }, 1_500_000);
  afterAll(async () => {
    await box?.stop();
    for (const cleanUp of cleanUps.toReversed()) await cleanUp();
  });

  test("has every file, with its checksum and the package's version", async () => {
    const checked = await succeed("sha256sum", ["--check", "SHA256SUMS"], { cwd: join(source, "release") });
    expect(checked.match(/: OK$/gm)).toHaveLength(6);
    expect(await succeed("tar", ["-xOf", file(".tgz"), "package/package.json"])).toContain(`"version": "${version}"`);
    const imagesIn = (suffix) =>
      parseObjects(readFileSync(file(suffix), "utf8")).flatMap((one) =>
        one.spec?.template ? containerOf(one).image : [],
      );
    const image = `${registry.host}/stowage:${version}`;
    expect([imagesIn(".yaml"), imagesIn("-with-node-plugin.yaml")]).toEqual([[image], [image, image]]);

    const { metadata, components } = JSON.parse(readFileSync(file(".cdx.json"), "utf8"));
    const names = components.map(({ name }) => name);
    expect(metadata.component.version).toBe(version);
    expect(names).toEqual(expect.arrayContaining(["axios", "node", "glusterfs-client"]));
    expect(names).not.toContain("vitest");
  });

  test("refuses a version that the registry has, and an address that is none, before it builds", async () => {
    expect(await release("--push", registry.host)).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("npm version"),
    });
    expect(await release("--push", "a b")).toMatchObject({ code: 2, stderr: expect.stringContaining("--push takes") });
  });

  test("has an image with all that the node plugin runs, and with no Python or npm", async () => {
    const script = `container=$(buildah from -q "oci-archive:$0"); buildah run --isolation=chroot $container -- sh -ec "$@"`;
    const inspect = `files="$(which "$@") $(ls /usr/lib/*/glusterfs/*/xlator/mount/fuse.so)"
      head -qn1 $files | grep -a '^#!'; id -u; which python3 npm || true
      ldd $files /usr/lib/*/glusterfs/*/rpc-transport/socket.so 2>&1 || true`;
    const needs = await box.shell(script, file("-image.tar"), inspect, "sh", ...NODE_TOOLS);
    expect(needs).toContain("libglusterfs");
    expect(needs).toMatch(/^65532$/m);
    expect(needs).not.toMatch(/python|npm|not found/);
  });

  test("runs the Gluster file walkthrough as typed, up to a pod that has written its file", async () => {
    const { info, api } = cluster;
    cleanUps.push(startWorkloadControllers(info));
    const network = await connectSandbox(box, info);
    await relayInto(box, `https://${registry.host}`, ...registry.host.split(":"));
    const kubelet = await startKubelet(box, info, api, { network, registry, settings: OPEN_KUBELET });
    tunnel.sockets.set("worker", socketToKubelet(box));
    // The node lifecycle controller, which would lift the taint that a new Node gets, does not run.
    await api.patch("Node", "worker", { spec: { taints: null } });
    const heketi = await heketiBehind(box);
    cleanUps.push(heketi.stop);
    const pod = readFileSync(join(ROOT, "docs/first-pod.yaml"), "utf8");
    await kubelet.standInFor(/image: (.*)/.exec(pod)[1]);

    const files = { "admin.key": heketi.server.key, "docs/first-pod.yaml": pod };
    const shell = await openShell(info, api, "shop", files, registry);
    const url = await network.offer(heketi.server.url);
    for (const command of commandsOf("heketi-file"))
      await shell(command.replace("http://heketi.storage.svc:8080", url));
    expect(await (await kubelet.started("shop/hello")).shell("cat /data/note")).toBe("hello");
    const pulled = await api.list("Event", "stowage", "fieldSelector=reason=Pulled");
    expect(pulled.map(({ message }) => message).join()).toContain(
      `Successfully pulled image "${registry.host}/stowage:${version}"`,
    );

    // Only here do the controller and the plugin run in pods whose logs the API server can reach.
    const bundle = join(box.folder, "bundle.json");
    await runStowage(["doctor", "--bundle", bundle, "--connect-to", `${url}=${heketi.server.url}`], {
      KUBECONFIG: info.kubeconfig,
    });
    const text = readFileSync(bundle, "utf8");
    const { controllers, nodePlugins } = JSON.parse(text);
    expect(controllers.flatMap(({ log }) => log).join()).toContain("ProvisioningSucceeded");
    expect(nodePlugins).toMatchObject([
      { node: "worker", log: expect.arrayContaining([expect.stringContaining('"msg"')]) },
    ]);
    expect(text).not.toContain(heketi.server.key);
  });
});
