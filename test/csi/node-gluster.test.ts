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

  test.each([[[]], [["log-file=/var/log/own.log"]], [["log-file=/var/log/own.log", "log-level=ERROR"]]])(
    "a failed mount with the options %j quotes the client's own reason",
    async (options) => {
      await expect(shared({ volume: "vol_missing" }, options).stage()).rejects.toThrow(
        /did not mount: .*failed to fetch volume file/,
      );
    },
  );

  test("a failed mount whose log is silenced says how to see the reason", async () => {
    await expect(shared({ volume: "vol_missing" }, ["log-file=/dev/null"]).stage()).rejects.toThrow("drop the options");
  });

  test("a translator's option reaches the client as it was written", async () => {
    const volume = shared({}, ["xlator-option=*.address-family=inet"]);
    await volume.stage();
    const commands = await box.shell("cat /proc/[0-9]*/cmdline 2>/dev/null || true");
    // Gluster 11 passes the value as an argument of its own.
    expect(commands.replaceAll("\0", " ")).toMatch(/ --xlator-option[= ]\*\.address-family=inet /);
  });

  test.each([[[]], [["auto_unmount"]]])(
    "a mount with the options %j whose client has died is reported, renewed and can be removed",
    async (options) => {
      const volume = shared({}, options);
      await volume.stage();
      await volume.publish("old");
      await volume.write("old/survivor", "yes");
      expect(await volume.condition("old")).toMatchObject({ abnormal: false });
      await gluster.killClient(volume.staging);
      await until("the mount to die", async () => (await volume.condition("old")).abnormal);

      await volume.publish("new");
      expect(await volume.read("new/survivor")).toBe("yes");
      expect(await volume.condition("new")).toMatchObject({ abnormal: false });
      expect((await volume.condition("old")).message).toMatch(/client has ended.*Fix: Recreate/);
      await volume.unpublish("old");
      await volume.unpublish("new");
      await volume.unstage();
      expect(volume.mounts()).toEqual([]);
    },
  );

  test("a staging mount that has vanished is made again for the next workload", async () => {
    const volume = shared();
    await volume.stage();
    await box.run("umount", volume.staging);
    await volume.publish("a");
    await volume.write("a/vanished", "yes");
    expect(readFileSync(join(brick, "vanished"), "utf8")).toBe("yes");
  });

  test("an outage leaves a client that is in use alone, and publishing works again after it", async () => {
    await gluster.create({ name: "vol_outage" });
    const [used, idle] = [shared({ volume: "vol_outage" }), shared({ volume: "vol_outage" })];
    await Promise.all([used.stage(), idle.stage()]);
    await used.publish("first");
    await gluster.volume("stop", "vol_outage");
    await until("the outage", async () => (await used.condition("first")).abnormal);
    expect((await used.condition("first")).message).toContain("recovers by itself");
    await expect(used.publish("second")).rejects.toMatchObject(refusal("UNAVAILABLE", "volume is started"));
    await expect(idle.publish("first")).rejects.toThrow("volume is started");
    expect(used.mounts()).toEqual(["staging", "first"]);

    await gluster.volume("start", "vol_outage");
    await until("the publishes", () => Promise.all([used.publish("second"), idle.publish("first")]), { interval: 500 });
    await used.write("first/note", "back");
    expect([await used.read("second/note"), await idle.read("first/note")]).toEqual(["back", "back"]);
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
