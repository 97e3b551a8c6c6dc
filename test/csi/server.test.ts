import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import fc from "fast-check";
import { afterAll, expect, test } from "vitest";
import { deferred } from "../../src/base/async.ts";
import { Failure } from "../../src/base/failure.ts";
import { createLogger } from "../../src/base/log.ts";
import { withLegalAuthority } from "../../src/csi/transport/authority.ts";
import { constant } from "../../src/csi/transport/handlers.ts";
import { serve } from "../../src/csi/transport/server.ts";
import { callCsi } from "../support/csi.ts";
import { until } from "../support/wait.ts";

const folder = mkdtempSync(join(tmpdir(), "stowage-grpc-"));
afterAll(() => rmSync(folder, { recursive: true }));

let servers = 0;
async function serveProbe(Probe) {
  const socket = join(folder, `${servers++}.sock`);
  return { socket, stop: await serve(socket, { "csi.v1.Identity": { Probe } }, createLogger("silent")) };
}

const PREFACE = Buffer.from("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
const frame = (type, flags, stream, bytes) =>
  Buffer.from([0, bytes.length >> 8, bytes.length, type, flags, 0, 0, 0, stream, ...bytes]);
const string = (text) => [...(text.length < 127 ? [text.length] : [127, text.length - 127]), ...Buffer.from(text)];
/** :method POST, :scheme http, :path, :authority and content-type, as gRPC's Go client first sends them. */
const headers = (authority) =>
  [
    0x83,
    0x86,
    0x45,
    string("/csi.v1.Identity/Probe"),
    0x41,
    string(authority),
    0x5f,
    string("application/grpc"),
  ].flat();
const request = (stream, fields) => [frame(1, 4, stream, fields), frame(0, 1, stream, [0, 0, 0, 0, 0])];

test("a kubelet that sends a path as its :authority is served, call after call", async () => {
  let calls = 0;
  const { socket, stop } = await serveProbe(async () => ({ calls: calls++ }));
  const client = connect(socket).resume();
  const fromTable = [0x83, 0x86, 0xc0, 0xbf, 0xbe];
  const path = "/var/lib/kubelet/plugins_registry/a-reg.sock";
  client.write(Buffer.concat([PREFACE, frame(4, 0, 0, []), ...request(1, headers(path)), ...request(3, fromTable)]));
  await until("both calls", () => calls === 2, { timeout: 20_000 });
  client.destroy();
  await stop();
  expect(calls).toBe(2);
});

test("only the :authority changes, wherever the bytes are cut", () =>
  fc.assert(
    fc.asyncProperty(
      fc.string({ minLength: 1, maxLength: 200, size: "max" }),
      fc.uint8Array(),
      fc.integer({ min: 1, max: 99 }),
      async (authority, body, size) => {
        const sent = (value) =>
          Buffer.concat([PREFACE, frame(1, 4, 1, [0x20, ...headers(value)]), frame(0, 1, 1, body)]);
        const bytes = sent(authority);
        const chunks = Array.from({ length: bytes.length / size + 1 }, (_, i) =>
          bytes.subarray(i * size, (i + 1) * size),
        );
        expect(await buffer(Readable.from(chunks).pipe(withLegalAuthority()))).toEqual(sent("x"));
      },
    ),
    { seed: 1 },
  ));

test("a client that talks nonsense, or goes away, does not stop the server", async () => {
  const { socket, stop } = await serveProbe(constant({ ready: { value: true } }));
  for (const bytes of [
    "",
    "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    [PREFACE, frame(1, 4, 1, [0x41, 0xff, 0xff])],
  ]) {
    const client = connect(socket).on("error", () => {});
    await once(client.resume().end(Array.isArray(bytes) ? Buffer.concat(bytes) : bytes), "close");
  }
  expect(await callCsi(socket, "Probe")).toEqual({ ready: { value: true } });
  await stop();
});

test("stopping lets a call in flight finish", async () => {
  const [begun, finish] = [deferred(), deferred()];
  const { socket, stop } = await serveProbe(() => (begun.resolve(), finish.promise));
  const reply = callCsi(socket, "Probe");
  await begun.promise;
  const order = [];
  const stopped = stop().then(() => order.push("stopped"));
  await expect(callCsi(socket, "Probe")).rejects.toMatchObject({ status: "UNAVAILABLE" });
  order.push("finished");
  finish.resolve({ ready: { value: true } });
  expect(await reply).toEqual({ ready: { value: true } });
  await stopped;
  expect(order).toEqual(["finished", "stopped"]);
});

test("stopping does not wait for a client that keeps its connection", async () => {
  const { socket, stop } = await serveProbe(constant({ ready: { value: true } }));
  const client = connect({ path: socket, allowHalfOpen: true }).on("error", () => {});
  client.write(Buffer.concat([PREFACE, frame(4, 0, 0, [])]));
  await once(client, "data");
  await stop();
  expect(existsSync(socket)).toBe(false);
  client.destroy();
});

test("a successor takes a socket over, and keeps it when the first stops", async () => {
  const { socket, stop: stopFirst } = await serveProbe(constant({ ready: { value: false } }));
  const Probe = constant({ ready: { value: true } });
  const stop = await serve(socket, { "csi.v1.Identity": { Probe } }, createLogger("silent"));
  await stopFirst();
  expect(await callCsi(socket, "Probe")).toEqual({ ready: { value: true } });
  await stop();
  expect(existsSync(socket)).toBe(false);
});

test("a handler learns that its caller has given up", async () => {
  const gaveUp = deferred();
  const { socket, stop } = await serveProbe((_, { signal }) => once(signal, "abort").then(gaveUp.resolve));
  await expect(callCsi(socket, "Probe", {}, { deadline: Date.now() + 2000 })).rejects.toMatchObject({
    status: "DEADLINE_EXCEEDED",
  });
  await gaveUp.promise;
  await stop();
});

test.each([
  ["known", "RESOURCE_EXHAUSTED"],
  ["unknown", "UNAVAILABLE"],
  ["unknown-delivered", "UNAVAILABLE"],
])("a failure whose outcome is %s is %s", async (outcome, status) => {
  const failure = new Failure("NoSpace", "full…", { fix: "Add disks.", outcome });
  const { socket, stop } = await serveProbe(() => Promise.reject(failure));
  await expect(callCsi(socket, "Probe")).rejects.toMatchObject({ status, details: "full…. Fix: Add disks." });
  await stop();
});
