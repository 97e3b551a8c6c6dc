// The engine's behaviour, as read from its source, that the driver's tests rely on the simulator to have.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { connect as connectTcp } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { GIB, MIB } from "../../../src/base/quantity.ts";
import { LOGIN_PATH, startEngine } from "../../support/ovirt/simulator.ts";
import { sleep, until } from "../../support/wait.ts";

async function connect(options) {
  const engine = await startEngine({ tls: false, ...options });
  onTestFinished(() => engine.stop());
  const read = async (reply) => {
    const text = await reply.text();
    return { status: reply.status, text, json: text.startsWith("{") ? JSON.parse(text) : undefined };
  };
  const logIn = (password = engine.password, accept = "application/json") => {
    const form = { grant_type: "password", scope: "ovirt-app-api", username: engine.username, password };
    const request = { method: "POST", headers: { accept }, body: new URLSearchParams(form) };
    return fetch(new URL(LOGIN_PATH, engine.url), request).then(read);
  };
  const authorization = `Bearer ${(await logIn()).json.access_token}`;
  const call = (method, path, body, extra) => {
    const headers = { authorization, accept: "application/json", "content-type": "application/json", ...extra };
    return fetch(engine.url + path, { method, headers, ...(body && { body: JSON.stringify(body) }) }).then(read);
  };
  const post = ({ domain = "nfs", ...fields } = {}) => {
    const storage_domains = { storage_domain: [{ name: domain }] };
    return call("POST", "/disks", { provisioned_size: String(GIB), format: "raw", storage_domains, ...fields });
  };
  const get = (path, headers) => call("GET", path, undefined, headers);
  return { engine, logIn, call, post, get };
}

const refusal = (status, words) => ({ status, text: expect.stringContaining(words) });

test("sign-on wants an exact Accept header, fails with 400, and locks at five failures", async () => {
  const { engine, logIn } = await connect();
  expect(await logIn(engine.password, "application/json, */*")).toMatchObject(refusal(400, "Accept Header"));
  for (let tries = 0; tries < 5; tries++) expect(await logIn("wrong")).toMatchObject(refusal(400, "access_denied"));
  expect(await logIn()).toMatchObject(refusal(400, "disabled or locked"));
});

test("a dead token gets HTML, or a fault whose status depends on the method", async () => {
  const { engine, get, post } = await connect();
  engine.dropTokens();
  expect(await get("/disks")).toMatchObject({ ...refusal(401, "invalid_grant"), json: undefined });
  engine.expiry = "mid-call";
  expect([await get("/disks"), await post()]).toMatchObject([401, 400].map((code) => refusal(code, "not logged in")));
});

test("replies have strings for scalars, {} for no items, an empty 404, and XML unless asked", async () => {
  const { engine, get } = await connect();
  expect((await get("/disks")).text).toBe("{}");
  engine.plant({ name: "a" });
  expect((await get("/disks")).json.disk).toMatchObject([{ provisioned_size: "1073741824", sparse: "true" }]);
  expect((await get("/disks?search=alias%3D%3D(")).text).toBe("{}");
  expect((await get(`/vms/${randomUUID()}/diskattachments`)).text).toBe("{}");
  expect(await get("/disks/nonsense")).toMatchObject({ status: 404, text: "" });
  expect((await get("/disks", { accept: "*/*" })).text).toMatch(/^<\?xml/);
  expect((await get("/storagedomains")).json.storage_domain[0]).not.toHaveProperty("status");
});

test("holders show only with All-Content, and never to a filtered user", async () => {
  const { engine, get } = await connect();
  const [{ id }, vm, all] = [engine.plant(), engine.addVm(), { "all-content": "true" }];
  await engine.attachBehindBack(id, vm.id);
  expect((await get(`/disks/${id}`)).json.vms).toBeUndefined();
  expect((await get(`/disks/${id}`, all)).json.vms.vm).toMatchObject([{ id: vm.id }]);
  engine.isAdmin = false;
  expect((await get(`/disks/${id}`, all)).json).toEqual((await get(`/disks/${id}`)).json);
  expect(await get(`/disks/${id}`, { filter: "false" })).toMatchObject(refusal(400, "insufficient permissions"));
});

test.each([
  ["nfs", "raw", "true", 202],
  ["nfs", "cow", "false", 409],
  ["iscsi", "raw", "true", 409],
  ["iscsi", "raw", "false", 202],
  ["iscsi", "cow", "true", 202],
  ["NFS", "raw", "true", 404],
])("a create on %s as %s with sparse %s gets %d", async (domain, format, sparse, status) => {
  expect((await (await connect()).post({ domain, format, sparse })).status).toBe(status);
});

test.each([
  ["4.5.2", false, 409],
  ["4.5.1", false, 202],
  ["4.4.10", true, 409],
  ["4.4.6", true, 400],
])("on %s a repeated id (with its image id: %s) gets %d", async (version, withImage, status) => {
  const { post } = await connect({ version });
  const fields = { id: randomUUID(), image_id: withImage ? randomUUID() : undefined };
  await post(fields);
  expect((await post(fields)).status).toBe(status);
});

test("a new disk is locked, is rounded when it ends, and is refused for a while after ok", async () => {
  const { engine, post, call } = await connect({ lingerMs: 600_000 });
  const { json } = await post({ domain: "iscsi", sparse: "false", provisioned_size: "1" });
  expect(json).toMatchObject({ status: "locked", provisioned_size: "1" });
  await until("ok", () => engine.volumes()[0].status === "ok");
  expect(engine.volumes()[0].size).toBe(128 * MIB);
  expect(await call("DELETE", `/disks/${json.id}`)).toMatchObject(refusal(409, "currently in progress"));
});

test("a failed create vanishes, turns illegal or stays locked", async () => {
  const { engine, post } = await connect();
  for (const ending of ["vanish", "illegal", "locked"]) {
    engine.failNextCreate(ending);
    expect((await post()).status).toBe(202);
  }
  await until("the tasks to end", () => engine.volumes().every(({ engineLocks }) => engineLocks === 0));
  expect(engine.volumes().map(({ status }) => status)).toEqual(["illegal", "locked"]);
});

test("a grow answers with the old size, and cannot shrink", async () => {
  const { engine, call } = await connect();
  const disk = engine.plant();
  const grow = (bytes) => call("PUT", `/disks/${disk.id}`, { provisioned_size: String(bytes) });
  expect(await grow(MIB)).toMatchObject(refusal(400, "must be larger"));
  expect((await grow(2 * GIB)).json).toMatchObject({ provisioned_size: String(GIB), status: "locked" });
  await until("the new size", () => disk.size === 2 * GIB);
});

test.each([
  ["up", true, 409],
  ["up", false, 200],
  ["down", true, 200],
])("deleting a disk on a VM that is %s (active: %s) gets %d", async (status, active, expected) => {
  const { engine, call } = await connect();
  const { id } = engine.plant();
  await engine.attachBehindBack(id, engine.addVm({ status }).id, { active });
  expect((await call("DELETE", `/disks/${id}`)).status).toBe(expected);
});

test.each([
  ["up", 201, 200],
  ["down", 201, 200],
  ["paused", 201, 409],
  ["migrating", 409, 409],
])("a VM that is %s answers attach with %d and detach with %d", async (status, attached, detached) => {
  const { engine, call } = await connect();
  const [{ id }, path] = [engine.plant(), `/vms/${engine.addVm({ status }).id}/diskattachments`];
  expect((await call("POST", path, { disk: { id }, interface: "virtio_scsi" })).status).toBe(attached);
  expect((await call("DELETE", `${path}/${id}`)).status).toBe(detached);
});

test("attachments start inactive, exclude other VMs, and detach_only=false destroys the disk", async () => {
  const { engine, call } = await connect();
  const { id } = engine.plant();
  const [one, other] = [1, 2].map(() => `/vms/${engine.addVm().id}/diskattachments`);
  const body = { disk: { id }, interface: "virtio_scsi" };
  expect((await call("POST", one, body)).json.active).toBe("false");
  expect(await call("POST", other, body)).toMatchObject(refusal(409, "not shareable"));
  expect(await call("DELETE", `${other}/${id}`)).toMatchObject(refusal(400, "not attached"));
  await call("DELETE", `${other}/${id}?detach_only=false`);
  await until("the disk to go", () => engine.volumes().length === 0);
});

test("stopping also ends a connection that has not finished its handshake", { timeout: 5_000 }, async () => {
  const engine = await startEngine();
  const socket = connectTcp(engine.port, "127.0.0.1").on("error", () => {});
  onTestFinished(() => void socket.destroy());
  await once(socket.resume(), "connect");
  await sleep(50);
  await engine.stop();
  expect(await until("the socket to close", () => socket.destroyed)).toBe(true);
});
