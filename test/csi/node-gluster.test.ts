import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { skipUnlessRoot } from "../support/components.ts";
import { blockAccess, mountAccess, nodeVolume, refusal, startPlugin } from "../support/csi.ts";
import { GLUSTER_HOSTS, startGluster } from "../support/gluster.ts";
import { startSandbox } from "../support/sandbox.ts";
import { until } from "../support/wait.ts";

/** The sandbox has no route to it. */
const DEAD_SERVER = "192.0.2.99";
const SILENT_SERVER = "192.0.2.98";

describe.skipIf(skipUnlessRoot)("the node service with a real Gluster volume", () => {
  let box, gluster, plugin, brick;
  const shared = (attributes, options) =>
    nodeVolume(box, plugin, {
      volumeId: "0123456789abcdef",
      volumeCapability: mountAccess("", "MULTI_NODE_MULTI_WRITER", options),
      volumeContext: { backend: "heketi-file", volume: "vol_shared", servers: GLUSTER_HOSTS.join(), ...attributes },
    });

  beforeAll(async () => {
    box = await startSandbox();
    gluster = await startGluster(box);
    brick = await gluster.create({ name: "vol_shared" });
    plugin = await startPlugin(box, "node");
  });
  afterAll(() => box?.stop());

  test("publish and unpublish act on exactly the path given, across restarts", async () => {
    const volume = shared();
    await volume.stage();
    await volume.stage();
    await volume.publish("ro", { readonly: true });
    await plugin.crashAndRestart();

    await volume.unpublish("rw");
    expect(volume.mounts()).toEqual(["staging", "ro"]);
    await expect(volume.unstage()).rejects.toMatchObject(refusal("FAILED_PRECONDITION", volume.at("ro")));

    await volume.publish("rw");
    await volume.publish("ro", { readonly: true });
    await volume.write("rw/note", "shared");
    expect(readFileSync(join(brick, "note"), "utf8")).toBe("shared");
    await expect(volume.write("ro/note", "x")).rejects.toThrow("Read-only");
    await plugin.crashAndRestart();

    await volume.unpublish("rw");
    expect(await volume.read("ro/note")).toBe("shared");
    expect((await volume.stats("ro"))[0].total).toBeGreaterThan(0);
    await volume.unpublish("ro");
    await volume.unstage();
    expect(volume.mounts()).toEqual([]);
  });

  test("a reader's staging and a writer's coexist, as Nomad makes them", async () => {
    const [writer, reader] = [shared(), shared()];
    const readOnly = { volumeCapability: mountAccess("ext4", "MULTI_NODE_READER_ONLY") };
    await Promise.all([writer.stage(), reader.stage(readOnly)]);
    await reader.publish("a", readOnly);
    await writer.write("staging/both", "yes");
    await writer.unstage();
    expect(await reader.read("a/both")).toBe("yes");
    await expect(reader.write("staging/both", "x")).rejects.toThrow("Read-only");
  });

  test("any one server is enough, by name or address", async () => {
    // Packets for this one go out and are never answered, as for a server that is switched off.
    await box.shell(
      "ip route add $0 dev storage; ip neighbour add $0 lladdr 02:00:00:00:00:01 dev storage",
      SILENT_SERVER,
    );
    const volume = shared({ servers: `${SILENT_SERVER}, ${DEAD_SERVER}, gone.invalid,localhost,\n` }, [
      "log-level=WARNING",
    ]);
    await volume.stage();
    await volume.write("staging/fallback", "yes");
    expect(readFileSync(join(brick, "fallback"), "utf8")).toBe("yes");
    await volume.stage();
    expect(volume.mounts()).toEqual(["staging"]);
  });

  test("servers in the publish context replace the recorded ones", async () => {
    const volume = shared({ servers: DEAD_SERVER });
    await expect(volume.stage()).rejects.toMatchObject(refusal("INTERNAL", `reaches ${DEAD_SERVER}`));
    expect(volume.mounts()).toEqual([]);
    await volume.stage({ publishContext: { servers: GLUSTER_HOSTS[1] } });
    expect(volume.mounts()).toEqual(["staging"]);
  });

  test("the publish context alone is enough, as for a volume that was registered with Nomad", async () => {
    const volume = shared();
    const publishContext = { backend: "heketi-file", volume: "vol_shared", servers: GLUSTER_HOSTS[0] };
    await volume.stage({ volumeContext: {}, publishContext });
    await volume.write("staging/registered", "yes");
    expect(readFileSync(join(brick, "registered"), "utf8")).toBe("yes");
  });

  test("a mount with the transport option is recognised", async () => {
    const volume = shared({}, ["transport=tcp"]);
    await volume.stage();
    await volume.publish("a");
    expect(volume.mounts()).toEqual(["staging", "a"]);
  });

  test("a stage that fails after mounting leaves nothing mounted", async () => {
    const volume = shared({ uid: "9999999999" });
    await expect(volume.stage()).rejects.toMatchObject(refusal("INTERNAL", "chown"));
    expect(volume.mounts()).toEqual([]);
  });

  test("a failed mount quotes the client's own reason", async () => {
    await expect(shared({ volume: "vol_missing" }).stage()).rejects.toThrow(
      /did not mount: .*failed to fetch volume file/,
    );
  });

  test("a mount whose client has died is reported, renewed and can be removed", async () => {
    const volume = shared();
    await volume.stage();
    await volume.publish("old");
    await volume.write("old/survivor", "yes");
    await gluster.killClient(volume.staging);
    await until("the mount to die", () => volume.stats("old").then(() => false, Boolean));
    await expect(volume.stats("old")).rejects.toMatchObject(refusal("UNAVAILABLE", "not connected"));

    await volume.publish("new");
    expect(await volume.read("new/survivor")).toBe("yes");
    await volume.unpublish("old");
    await volume.unpublish("new");
    await volume.unstage();
    expect(volume.mounts()).toEqual([]);
  });

  test.each([
    [{ volume: "vol_shared --volfile=x" }, [], "not a Gluster volume name"],
    [{ servers: "-o" }, [], "not a Gluster server"],
    [{ servers: " , " }, [], "has no servers"],
    [{ volume: "", servers: "" }, [], "not a Gluster volume name"],
    [{}, ["log-level=INFO --volfile=x"], "malformed"],
    [{}, ["ro,bind"], "would change what is mounted"],
  ])("refuses attributes %j with options %j", async (attributes, options, words) => {
    await expect(shared(attributes, options).stage()).rejects.toMatchObject(refusal("INVALID_ARGUMENT", words));
  });

  test("refuses raw access", async () => {
    await expect(shared().stage({ volumeCapability: blockAccess() })).rejects.toMatchObject(
      refusal("FAILED_PRECONDITION", "not a block device"),
    );
  });
});
