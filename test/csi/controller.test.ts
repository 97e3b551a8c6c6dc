// The rules of `stowage csi` that csi-sanity does not know: one name, one volume, and no harm to anyone else's.
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test, vi } from "vitest";
import { STOWAGE } from "../support/build.ts";
import { engineVariables, heketiVariables } from "../support/csi-backends.ts";
import { callCsi, mountAccess, refusal } from "../support/csi.ts";
import { startHeketi } from "../support/heketi/simulator.ts";
import { startEngine } from "../support/ovirt/simulator.ts";
import { sleep, until } from "../support/wait.ts";

// Each new process waits out its predecessor's deadline before its first create, so these tests mostly sleep.
vi.setConfig({ maxConcurrency: 12 });

const GIB = 2 ** 30;
const KINDS = {
  ovirt: { start: startEngine, variables: engineVariables, parameters: { storageDomainName: "nfs" }, path: "/disks" },
  "heketi-file": { start: startHeketi, variables: heketiVariables, parameters: {}, path: "/volumes" },
};
const access = mountAccess("", "SINGLE_NODE_WRITER");

async function setUp(kind, { onTestFinished }) {
  const server = await KINDS[kind].start();
  const folder = mkdtempSync(join(tmpdir(), "stowage-csi-"));
  const children = [];
  onTestFinished(async () => {
    for (const child of children) child.kill("SIGKILL");
    await server.stop();
    rmSync(folder, { recursive: true });
  });

  async function launch(variables = {}) {
    const socket = join(folder, `${children.length}.sock`);
    const env = {
      CSI_ENDPOINT: `unix://${socket}`,
      LOG_LEVEL: "trace",
      ...KINDS[kind].variables(server),
      ...variables,
    };
    const child = spawn(process.execPath, [STOWAGE, "csi"], { env, stdio: ["ignore", "pipe", "inherit"] });
    children.push(child);
    let log = "";
    child.stdout.on("data", (text) => (log += text));
    const call = (method, request) => callCsi(socket, method, request);
    await until("stowage csi", () => call("Probe"));
    const create = async (name, parameters, changes) => {
      const request = {
        name,
        volumeCapabilities: [access],
        capacityRange: { requiredBytes: GIB },
        parameters: { scope: "default", ...KINDS[kind].parameters, ...parameters },
      };
      return (await call("CreateVolume", { ...request, ...changes })).volume;
    };
    return {
      call,
      create,
      remove: (volumeId) => call("DeleteVolume", { volumeId }),
      expand: ({ volumeId }, requiredBytes) =>
        call("ControllerExpandVolume", { volumeId, capacityRange: { requiredBytes } }),
      publish: ({ volumeId }, nodeId) =>
        call("ControllerPublishVolume", { volumeId, nodeId, volumeCapability: access }),
      unpublish: ({ volumeId }, nodeId) => call("ControllerUnpublishVolume", { volumeId, nodeId }),
      log: () => log,
      crash: () => child.kill("SIGKILL") && once(child, "exit"),
    };
  }
  const count = (wanted) => server.history.filter(({ event }) => event === wanted).length;
  return { server, launch, count, csi: await launch() };
}

for (const kind of Object.keys(KINDS)) {
  const creates = { method: "POST", path: KINDS[kind].path, times: 1 };

  test.concurrent(
    `${kind}: one name is one volume in each scope, whatever is repeated, lost or late`,
    async (context) => {
      const { expect } = context;
      const { server, launch, csi, count } = await setUp(kind, context);
      const [first, again, elsewhere] = await Promise.all([
        csi.create("data"),
        csi.create("data", { scope: ' "Default"\n' }),
        csi.create("data", { scope: "other" }),
      ]);
      expect(again).toEqual(first);
      expect(elsewhere.volumeId).not.toBe(first.volumeId);

      const lost = server.inject({ ...creates, dropReply: true });
      await until("the create", () => csi.create("lost"));
      expect([lost.hits, count("created")]).toEqual([1, 3]);

      // The request is still on its way when its sender dies and the successor is asked.
      let arrive;
      const late = server.inject({ ...creates, arriveAfter: new Promise((resolve) => (arrive = resolve)) });
      csi.create("late").catch(() => {});
      await until("the request", () => late.hits);
      await csi.crash();
      const successor = await launch();
      await Promise.all([successor.create("late"), sleep(1000).then(arrive)]);
      expect(await successor.create("data")).toEqual(first);
      expect(count("created")).toBe(4);
    },
  );

  test.concurrent(`${kind}: it changes only its own volumes, and calls one gone only on proof`, async (context) => {
    const { expect } = context;
    const { server, launch, csi, count } = await setUp(kind, context);
    const stranger = await launch({ PROVISIONER_NAME: "example.org/other" });
    const empty = await KINDS[kind].start();
    context.onTestFinished(() => empty.stop());
    const misdirected = await launch(KINDS[kind].variables(empty));
    const [ours, theirs] = await Promise.all([csi.create("data"), stranger.create("data")]);
    const planted = server.plant({ kind: "file", name: "somebody", domain: "nfs" });

    const notOurs = refusal("FAILED_PRECONDITION", "not made by this plugin");
    const forged = ours.volumeId.replace(/^[^@]+/, planted.id);
    for (const volumeId of [theirs.volumeId, planted.id, forged]) {
      await expect(csi.remove(volumeId)).rejects.toMatchObject(notOurs);
    }
    await expect(csi.expand(theirs, 2 * GIB)).rejects.toMatchObject(notOurs);
    await expect(misdirected.remove(ours.volumeId)).rejects.toMatchObject(refusal("NOT_FOUND"));
    expect((await csi.call("ListVolumes")).entries).toEqual([{ volume: ours }]);
    expect(count("deleted")).toBe(0);

    await csi.remove(ours.volumeId);
    await csi.remove(ours.volumeId);
    expect(count("deleted")).toBe(1);
    await csi.create("data");
    expect(count("created")).toBe(3);
  });

  test.concurrent(`${kind}: pages skip nothing when a volume is deleted between them`, async (context) => {
    const { csi } = await setUp(kind, context);
    const ids = (await Promise.all(["a", "b", "c"].map((name) => csi.create(name)))).map((one) => one.volumeId).sort();
    const first = await csi.call("ListVolumes", { maxEntries: 2 });
    await csi.remove(ids[1]);
    const second = await csi.call("ListVolumes", { maxEntries: 2, startingToken: first.nextToken });
    context.expect([...first.entries, ...second.entries].map(({ volume }) => volume.volumeId)).toEqual(ids);
    context.expect(second.nextToken).toBeFalsy();
  });

  test.concurrent(`${kind}: bad requests and a wrong password are explained, and change nothing`, async (context) => {
    const { expect } = context;
    const { server, launch, csi, count } = await setUp(kind, context);
    const cases = [
      [{ scope: "" }, {}, "INVALID_ARGUMENT", "scope is missing"],
      [{ scop: "x" }, {}, "INVALID_ARGUMENT", "nearest valid parameter is scope"],
      [
        kind === "ovirt" ? { SecretName: "other" } : { RestURL: server.url },
        {},
        "INVALID_ARGUMENT",
        "its own endpoint",
      ],
      [{ fsType: "xfs" }, {}, "INVALID_ARGUMENT", "fs_type"],
      [{ backend: "heketi-block" }, {}, "INVALID_ARGUMENT", `Set it to ${kind}`],
      [{}, { volumeContentSource: {} }, "INVALID_ARGUMENT", kind === "ovirt" ? "is empty" : "Heketi has no snapshots"],
      [{}, { capacityRange: { requiredBytes: GIB + 1, limitBytes: GIB + 2 } }, "OUT_OF_RANGE", "widen the range"],
      [{}, { capacityRange: { requiredBytes: -1 } }, "INVALID_ARGUMENT", "is negative"],
      [{}, { accessibilityRequirements: { requisite: [{ segments: { rack: "a" } }] } }, "INVALID_ARGUMENT", "topology"],
    ];
    for (const [parameters, changes, status, words] of cases) {
      const error = await csi.create("data", parameters, changes).catch((failure) => failure);
      expect(error).toMatchObject(refusal(status, words));
      expect(error.details).not.toContain("StorageClass");
    }

    const wrong = await launch({ [kind === "ovirt" ? "OVIRT_PASSWORD" : "HEKETI_KEY"]: "not-the-password" });
    await expect(wrong.create("data")).rejects.toMatchObject(refusal("UNAUTHENTICATED"));
    await until("the log", () => wrong.log().includes("UNAUTHENTICATED"));
    expect(wrong.log()).not.toContain("not-the-password");
    expect(count("created")).toBe(0);
  });
}

test.concurrent("a disk is what its request says, and one that is not is never handed out", async (context) => {
  const { expect } = context;
  const { server, csi } = await setUp("ovirt", context);
  const readers = { volumeCapabilities: [mountAccess("", "MULTI_NODE_READER_ONLY")] };
  await expect(csi.create("empty", {}, readers)).rejects.toMatchObject(
    refusal("INVALID_ARGUMENT", "never be formatted"),
  );
  const { volumeId } = await csi.create("data");
  await expect(csi.create("data", { storageDomainName: "iscsi" })).rejects.toMatchObject(
    refusal("ALREADY_EXISTS", "is on storage domain nfs"),
  );
  await csi.create("copy", {}, { ...readers, volumeContentSource: { volume: { volumeId } } });
  server.hooks = { created: (disk) => void (disk.domainId = server.domains[1].id) };
  await expect(csi.create("astray")).rejects.toMatchObject(refusal("ABORTED", "has been removed"));
  expect(server.volumes().map(({ shareable }) => shareable)).toEqual([false, true]);
});

test.concurrent("it gives each Gluster volume a group of its own, also after a restart", async (context) => {
  const { server, launch, csi } = await setUp("heketi-file", context);
  const range = { gidMin: "5000", gidMax: "5003" };
  await Promise.all(["a", "b", "c"].map((name) => csi.create(name, range)));
  await csi.crash();
  const successor = await launch();
  context.expect((await successor.create("d", range)).volumeContext.gid).toBe("5003");
  context
    .expect(
      server
        .volumes()
        .map(({ gid }) => gid)
        .sort(),
    )
    .toEqual([5000, 5001, 5002, 5003]);
  await context.expect(successor.create("e", range)).rejects.toMatchObject(refusal("RESOURCE_EXHAUSTED", "gidMax"));
});

test.concurrent("it grows a Gluster volume once when it dies while the request is on its way", async (context) => {
  const { server, launch, csi, count } = await setUp("heketi-file", context);
  const volume = await csi.create("data");
  let arrive;
  const late = server.inject({
    path: /expand$/,
    times: 1,
    arriveAfter: new Promise((resolve) => (arrive = resolve)),
  });
  csi.expand(volume, 3 * GIB).catch(() => {});
  await until("the request", () => late.hits);
  await csi.crash();
  const successor = await launch();
  server.jobMs = 1500;
  const [grown] = await Promise.all([successor.expand(volume, 3 * GIB), sleep(1000).then(arrive)]);
  context.expect([grown.capacityBytes, count("expanded")]).toEqual([3 * GIB, 1]);
});

test.concurrent(
  "it publishes a Gluster volume with its present servers, or with none while Heketi is down",
  async (context) => {
    const { server, csi } = await setUp("heketi-file", context);
    const volume = await csi.create("data");
    const { servers, ...others } = (await csi.publish(volume, "any")).publishContext;
    context.expect(others).toEqual({ backend: "heketi-file", volume: volume.volumeContext.volume });
    context.expect(servers.split(",").sort()).toEqual(server.hosts);
    await server.stop();
    context.expect(await csi.publish(volume, "any")).toEqual({ publishContext: {} });
  },
);

test.concurrent(
  "it attaches a disk to one VM, and neither moves nor deletes it while that VM has it",
  async (context) => {
    const { expect } = context;
    const { server, csi } = await setUp("ovirt", context);
    const [first, second] = [server.addVm({ name: "first" }), server.addVm({ name: "second" })];
    const volume = await csi.create("data");
    const holders = () => server.volumes()[0].holders;
    await expect(csi.publish(volume, "a-host-name")).rejects.toMatchObject(refusal("NOT_FOUND", "NODE_ID"));
    await expect(csi.publish(volume, randomUUID())).rejects.toMatchObject(refusal("NOT_FOUND", "NODE_ID"));
    await csi.publish(volume, first.id.toUpperCase());

    const held = refusal("FAILED_PRECONDITION", "first");
    await expect(csi.publish(volume, second.id)).rejects.toMatchObject(held);
    await expect(csi.remove(volume.volumeId)).rejects.toMatchObject(held);
    await expect(csi.unpublish(volume, "")).rejects.toMatchObject(held);
    await csi.unpublish(volume, second.id);
    expect(await csi.expand(volume, 2 * GIB)).toEqual({ capacityBytes: 2 * GIB, nodeExpansionRequired: true });
    expect(holders()).toEqual([first.id]);

    server.setVmStatus(first.id, "down");
    await csi.unpublish(volume, first.id);
    await csi.publish(volume, second.id);
    expect(holders()).toEqual([second.id]);
  },
);
