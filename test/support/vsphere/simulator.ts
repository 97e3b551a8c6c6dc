// A vCenter on loopback: VMware's simulator behind a proxy that refuses what vCenter refuses, and that injects faults.
// It was never compared with a real one. test/backends/vsphere/simulator.test.ts lists what the proxy is held to.
import { randomUUID, X509Certificate } from "node:crypto";
import { text as readText } from "node:stream/consumers";
import { LRUCache } from "lru-cache";
import { decodeMessage } from "../../../src/backends/vsphere/xml.ts";
import { selfSigned } from "../certificates.ts";
import { deliver, Faults, reachesServer } from "../heketi/faults.ts";
import { serveOnLoopback } from "../loopback.ts";
import { Inventory } from "./inventory.ts";
import { Logins } from "./logins.ts";
import { rulesFor } from "./rules.ts";
import { loadSchema } from "./schema.ts";
import { Tasks } from "./tasks.ts";
import { many, startVcsim } from "./vcsim.ts";
import { methodOf, Refusal, taskReply } from "./wire.ts";

/** Two of the policies that the simulator comes with. */
export const OTHER_POLICY = { name: "VVol No Requirements Policy", id: "f4e5bade-15a2-4805-bf8e-52318c4ce443" };
export const POLICY = { name: "vSAN Default Storage Policy", id: "aa6d5a82-1c88-45da-85d3-3d74b91a5bad" };

/** Each option is also a property of the running simulator, and can be changed there. */
const DEFAULTS = {
  /** How long each task runs. */
  taskMs: 10,
  username: "stowage@vsphere.local",
  /** The names of the datastores that suit each policy. */
  policyDatastores: { [POLICY.id]: ["fast"], [OTHER_POLICY.id]: ["shared", "fast"] },
  /** The provisioning type that each policy asks for, if any. */
  policyFormats: {},
};

/** `local` has the most room, but only the first host has it. */
const DATASTORES = [
  { name: "shared", freeSpace: 2 ** 41 },
  { name: "fast" },
  { name: "local", hosts: [0], freeSpace: 2 ** 42 },
];

const ADMINISTRATION =
  `tagDatastore addDatastore datastore setDatastore addVm enableUuid reconfigure setVmStatus snapshotVm
  removeVmSnapshots removeVm devices plant setDisk snapshotDisk moveDisk removeBehindBack attachBehindBack
  detachBehindBack hideVm tag unlistDisk hideUrl`.split(/\s+/);

/** The keys of a Secret that opens the vCenter at `url`, which may be a proxy's. */
export function credentialsOf({ url, username, password, ca }, settings = "") {
  const quoted = (text) => `"${text.replace(/["\\]/g, "\\$&")}"`;
  const { hostname, port } = new URL(url);
  const conf = `[Global]
cluster-id = "test"

[VirtualCenter "${hostname}"]
user = ${quoted(username)}
password = ${quoted(password)}
port = "${port}"
${settings}
`;
  return { "csi-vsphere.conf": conf, ...(ca && { "ca.crt": ca }) };
}

let certificate;

/**
 * Besides DEFAULTS it takes `port`, `password`, `datastores`, `tls` (`{ key, cert }`), and `hooks`: async
 * `created(disk)`, `grown(disk)`, `removed(disk)`, `plugged(disk, vm)` and `unplugged(disk, vm)`. To the
 * hooks a snapshot is a disk that is never plugged in, and `sourceId` names what a new disk takes its data from.
 * `stop` and `start` are an outage, and `close` is the end.
 */
export async function startVcenter({ datastores = DATASTORES, tls, hooks = {}, ...options } = {}) {
  tls ??= certificate ??= selfSigned();
  const vcenter = { ...DEFAULTS, password: `p<&s "w\\rd;#${randomUUID()}`, ...options };
  const [vcsim, problemsOf] = await Promise.all([startVcsim(), loadSchema()]);
  const inventory = new Inventory(vcsim, hooks);
  await inventory.build(datastores);
  const rules = rulesFor(vcsim, inventory, vcenter);
  const [logins, tasks, faults] = [new Logins(vcenter), new Tasks(vcsim, vcenter), new Faults()];
  const [requests, malformed] = [[], []];
  /** Most requests are repeats. */
  const parsed = new LRUCache({ max: 200 });
  let openGate;

  async function answer({ url, headers, text }, fault) {
    if (!parsed.has(text)) parsed.set(text, [problemsOf(text, headers.soapaction ?? ""), decodeMessage(text)]);
    const [problems, { name: method, fields }] = parsed.get(text);
    malformed.push(...problems);
    if (problems.length > 0) throw new Refusal("InvalidRequest", problems[0]);
    const cookie = logins.withoutDeadSession(headers.cookie ?? "");
    const forward = (body = text) => vcsim.post(url, logins.withoutDeadSession(body), { cookie });

    if (method === "Login") return logins.logIn(fields, forward);
    if (url === "/sdk" && !logins.isLive({ headers })) return forward();
    if (method === "Logout") logins.logOut({ headers });
    if (method.endsWith("_Task")) {
      // A task outlives the session that started it.
      const asAdministrator = (body = rules.amendDevices(text)) => vcsim.post(url, body, { cookie: vcsim.cookie });
      const id = await tasks.start({ method, fields }, { rule: rules[method], forward: asAdministrator, fault });
      return taskReply(method, id);
    }
    if (method === "SetVStorageObjectControlFlags") return rules.setControlFlags(fields);
    if (method === "RenameVStorageObject") return rules.renameDisk(fields);
    if (method === "PbmQueryAssociatedProfile") return rules.associatedProfile(fields);
    if (method === "HasUserPrivilegeOnEntities") return rules.userPrivileges(fields);
    rules[method]?.(fields);
    const reply = await forward();
    if (method === "RetrieveVStorageObject") reply.text = rules.amendBacking(fields, reply.text);
    if (method === "PbmCheckCompatibility") reply.text = rules.amendCompatibility(fields, reply.text);
    reply.text = rules.amendVisibility(reply.text);
    for (const { path, url: real } of inventory.datastores)
      reply.text = reply.text.replaceAll(`>${path}<`, `>${real}<`);
    return reply;
  }

  async function serve(incoming, response) {
    const text = await readText(incoming).catch(() => undefined);
    if (text === undefined) return;
    if (incoming.url.startsWith("/rest/")) return serveTagging(incoming, text, response);
    const method = methodOf(text);
    if (!method || !["/sdk", "/pbm"].includes(incoming.url)) return void response.writeHead(404).end("Not Found");
    const request = { method, text };
    requests.push(request);
    const fault = faults.take({ method, path: incoming.url });
    await fault.arriveAfter;
    await fault.onArrival?.();
    try {
      if (fault.refusal) throw new Refusal(...fault.refusal);
      const reply =
        reachesServer(fault) && (await answer({ url: incoming.url, headers: incoming.headers, text }, fault));
      const { "content-length": _length, "transfer-encoding": _encoding, ...headers } = reply.headers ?? {};
      deliver(response, { ...reply, headers }, fault);
    } catch (error) {
      if (error instanceof Refusal) deliver(response, error.reply, fault);
      else if (vcenter.isClosed) response.destroy();
      else throw error;
    }
  }

  async function serveTagging({ method, url, headers }, text, response) {
    const login = `Basic ${Buffer.from(`${vcenter.username}:${vcenter.password}`).toString("base64")}`;
    if (method === "POST" && url.endsWith("/session") && headers.authorization !== login) {
      return void response.writeHead(401).end();
    }
    const { host: _host, ...passed } = headers;
    const reply = await vcsim.post(url, text, passed, method);
    response.writeHead(reply.status).end(reply.text);
  }

  const server = await serveOnLoopback({ port: vcenter.port, tls }, serve, () => logins.live.clear());
  const passwords = [vcenter.password];

  return Object.assign(vcenter, server, {
    ...Object.fromEntries(ADMINISTRATION.map((name) => [name, inventory[name].bind(inventory)])),
    url: server.origin,
    ca: tls.cert,
    thumbprint: new X509Certificate(tls.cert).fingerprint,
    /** `{ method, text }` */
    requests,
    /** What was wrong with each request that broke VMware's schema. */
    malformed,
    /** `{ event, id, name, size, vmId }`: created, expanded, deleted, attached, detached, planted or vanished. */
    history: inventory.history,
    /** Live `{ id, name, size (bytes), path, datastore, format, policy, holders, wwn, mode }`. */
    volumes: () => [...inventory.disks.values()],
    /** Live `{ id, name, sourceId }`. */
    snapshots: () => [...inventory.snapshots.values()],
    /** `{ id, method, state, error, changes }` for each task that a client has started. */
    tasks: tasks.all,
    failedTasks: () => tasks.all.filter(({ state }) => state === "error"),
    /** The `info` of each task that vCenter's console would show. */
    async recentTasks() {
      const { recentTask } = await vcsim.read(vcsim.content.taskManager, "recentTask");
      return Promise.all(many(recentTask).map(async (task) => (await vcsim.read(task, "info")).info));
    },
    occupyVm: (vm, name = "relocate", how) => tasks.occupy(inventory.vm(vm), name, how),
    /** No task ends between these two. */
    holdJobs: () => void (tasks.gate = new Promise((resolve) => (openGate = resolve))),
    releaseJobs: () => openGate?.(),
    idle: () => tasks.idle(),

    /** `{ accepted, rejected, loggedOut }` */
    logins: logins.counts,
    liveSessions: () => logins.live.size,
    isLockedOut: () => logins.isLockedOut,
    dropTokens: () => logins.live.clear(),
    secrets: () => [...passwords.map((password) => password.slice(-36)), ...logins.cookies],
    changePassword: (password = `new-${randomUUID()}`) => void passwords.push((vcenter.password = password)),

    /**
     * Takes a `Fault` of the Heketi simulator whose `method` is a SOAP method. `jobFault` is the type of a `jobError`,
     * and `refusal` is the `[type, message, fields]` of a fault in the reply. `onArrival` is awaited before the request
     * is served. Returns a handle with `hits` and `clear()`.
     */
    inject: (fault) => faults.add(fault),
    clearFaults: () => faults.clear(),
    async close() {
      vcenter.isClosed = true;
      await server.stop();
      await vcsim.close();
    },
  });
}
