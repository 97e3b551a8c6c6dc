// Holds the simulator to every exchange recorded from a real Heketi, in order.
import { createHash } from "node:crypto";
import jwt from "jsonwebtoken";
import { afterAll, beforeAll, expect, test } from "vitest";
import recording from "../../fixtures/heketi-exchanges.json" with { type: "json" };
import { startHeketi } from "../../support/heketi/simulator.ts";
import { until } from "../../support/wait.ts";

const ID = /[0-9a-f]{32}/g;
/** Recorded ids, and the simulator's that stand for them. */
const ids = new Map();
let heketi;

async function freshServer() {
  await heketi?.stop();
  heketi = await startHeketi({ hostingGib: 100, deviceGib: 500, withHostingVolume: false });
}

function authorization(kind, method, path) {
  const now = Math.floor(heketi.now() / 1000);
  const qsh = (text) => createHash("sha256").update(text).digest("hex");
  const literal = { none: "", "Basic scheme": "Basic abc", "bearer abc": "bearer abc" }[kind];
  if (literal !== undefined) return literal ? { authorization: literal } : {};
  const changes = {
    "iss=bob": { iss: "bob" },
    "iss=user": { iss: "user" },
    "no iss": { iss: undefined },
    "no exp": { exp: undefined },
    "no iat": { iat: undefined },
    "exp=now-10": { exp: now - 10 },
    "iat=now+125": { iat: now + 125 },
    "iat=now+0.5": { iat: now + 0.5 },
    "nbf=now+5": { nbf: now + 5 },
    "qsh of another path": { qsh: qsh("GET&/other") },
  }[kind];
  const claims = { iss: "admin", iat: now, exp: now + 60, qsh: qsh(`${method}&${path}`), ...changes };
  const key = { "signed with another key": "other", "iss=user": heketi.userKey }[kind] ?? heketi.key;
  return { authorization: `Bearer ${jwt.sign(JSON.stringify(claims), key)}` };
}

function send(method, path, body, token) {
  return fetch(heketi.url + path, { method, body, headers: authorization(token, method, path), redirect: "manual" });
}

/** Starts a job that the recording takes for granted, and gives its queue id. */
async function begin(method, path, body) {
  const reply = await send(method, path, body && JSON.stringify(body));
  expect(reply.status).toBe(202);
  return reply.headers.get("location").match(ID)[0];
}

const repeat = (times, action) => Array.from({ length: times }, action);
const firstCluster = () => heketi.store.clusters.get(heketi.clusterId);
const hiddenId = (volumes) => [...volumes.values()].find(({ pending }) => pending === "delete").id;
const REPLICATED = { size: 1, durability: { type: "replicate", replicate: { replica: 3 } } };

/** The state that each case was recorded in. An id that one returns stands for the id in the case's first path. */
const ARRANGE = {
  "hosting volume get": () => void repeat(3, () => heketi.plant()),
  "delete of the Heketi database volume": () => heketi.plant({ kind: "file", name: "heketidbstorage" }).id,
  "block no space": () => firstCluster().nodes.forEach((node) => (node.usedGib = node.totalGib - 50)),
  "block on a file-only cluster": () => freshServer().then(() => void (firstCluster().block = false)),
  "queue after restart": async () => {
    const job = await begin("POST", "/volumes", { size: 1 });
    await restart();
    return job;
  },
  "file cluster volume limit": () => {
    repeat(12, () => heketi.plant({ kind: "file" }));
    heketi.maxVolumes = 3;
  },
  "block auto-create off": () => freshServer().then(() => void (heketi.autoCreateHosting = false)),
  "block database read-only": () => void (heketi.readOnlyDatabase = true),
  "cluster get": async () => {
    await freshServer();
    heketi.plant();
    return heketi.plant({ kind: "file" }).cluster;
  },
  "node get": () => {
    heketi.removeBehindBack(heketi.volumes().find(({ kind }) => kind === "file").id);
    return firstCluster().nodes[2].id;
  },
  "file name used in both clusters": () => {
    for (const id of [heketi.clusterId, heketi.addCluster()])
      heketi.plant({ kind: "file", name: "same", clusters: [id] });
  },
  "first block create accepted": () => freshServer().then(() => heketi.holdJobs()),
  "ninth operation in flight": async () => {
    heketi.holdJobs();
    await Promise.all(repeat(8, () => begin("POST", "/blockvolumes", { size: 1 })));
  },
  "block get while deleting": async () => {
    heketi.releaseJobs();
    await send("GET", "/operations");
    heketi.holdJobs();
    heketi.inject({ method: "DELETE", jobError: "scripted node failure" });
    ids.set("failing delete", await begin("DELETE", `/blockvolumes/${heketi.plant().id}`));
    return hiddenId(heketi.store.blocks);
  },
  "block delete fails on the node": () => ids.get("failing delete"),
  "block create fails on the node": () => {
    const jobError = "Failed to create block volume: scripted node failure";
    heketi.inject({ method: "POST", jobError, leaveFailed: true });
  },
  "hacount 3 with a node down": () => heketi.setNodeOnline(0, false),
  "file duplicate name while the first is running": async () => {
    heketi.setNodeOnline(0, true);
    heketi.holdJobs();
    await begin("POST", "/volumes", { ...REPLICATED, name: "f1" });
  },
  "file clone": () => {
    heketi.releaseJobs();
    return heketi.plant({ kind: "file", gid: 2001 }).id;
  },
  "file delete while deleting": async () => {
    heketi.holdJobs();
    await begin("DELETE", `/volumes/${heketi.volumes().find(({ name }) => name === "c1").id}`);
  },
  "file create fails on the node": () => {
    heketi.releaseJobs();
    heketi.inject({ method: "POST", jobError: "volume set: failed: option : nope does not exist" });
  },
  "queue after restart in mid-operation": async () => {
    heketi.holdJobs();
    const job = await begin("POST", "/blockvolumes", { size: 1 });
    await begin("DELETE", `/blockvolumes/${heketi.plant().id}`);
    await begin("POST", "/volumes", REPLICATED);
    await restart();
    return job;
  },
};

/** Waits, since fetch may first try a connection that was cut. */
async function restart() {
  await heketi.stop();
  await heketi.start();
  await until("Heketi to answer", async () => (await fetch(`${heketi.url}/hello`)).ok);
}

/** Blanks what must differ between servers: ids, addresses, times, and what the storage nodes supply. */
function blanked(value, key) {
  if (Array.isArray(value)) return value.map((item) => JSON.stringify(blanked(item))).sort();
  if (typeof value === "object") return Object.fromEntries(Object.entries(value).map(([k, v]) => [k, blanked(v, k)]));
  if (["iqn", "username", "password", "path", "free", "used"].includes(key)) return value && typeof value;
  if (typeof value !== "string") return value;
  return value
    .replace(ID, "<id>")
    .replace(/192\.0\.2\.\d+/g, "<host>")
    .replace(/expired by (\d+h\d+m)?\d+s|number [\d.]+/, (words) => words.replace(/\d+/g, "0"));
}

function learnIds(recorded, actual) {
  if (typeof recorded === "object") {
    for (const key of Object.keys(recorded)) learnIds(recorded[key], actual?.[key]);
    return;
  }
  const [[from], [to]] = [recorded, actual].map((text) => String(text).match(ID) ?? []);
  if (from && to && !ids.has(from)) ids.set(from, to);
}

beforeAll(freshServer);
afterAll(() => heketi.stop());

test.each(recording.cases)("$name", async ({ name, token, steps }) => {
  const subject = await ARRANGE[name]?.();
  if (subject) ids.set(steps[0].path.match(ID)[0], subject);
  for (const [index, step] of steps.entries()) {
    if (steps[index - 1]?.headers["x-pending"]) heketi.releaseJobs();
    const path = step.path.replace(ID, (id) => ids.get(id) ?? id);
    const reply = await send(step.method, path, step.requestText ?? JSON.stringify(step.request), token);
    const headers = [...reply.headers].filter(([header]) => ["content-type", "location", "x-pending"].includes(header));
    const actual = {
      status: reply.status,
      headers: Object.fromEntries(headers),
      body: await reply[step.json ? "json" : "text"](),
    };
    const expected = { status: step.status, headers: step.headers, body: step.json ?? step.text };
    expect(blanked(actual)).toEqual(blanked(expected));
    learnIds(expected, actual);
  }
});
