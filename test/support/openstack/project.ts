// One test's share of an OpenStack instance: a new project, a user who is a plain member of it, and a gateway.
import { randomBytes } from "node:crypto";
import { mkdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { runSql } from "./database.ts";
import { startGateway } from "./gateway.ts";
import { serversOf } from "./servers.ts";
import { grantRole, logIn } from "./session.ts";
import { REGION } from "./settings.ts";
import { changeIn, statusesIn, volumesOf } from "./volumes.ts";

/** One login for each process, which Keystone and the other services then have in their caches. */
let adminLogin;

/** `cloud` is an instance's `info`. With `tls`, a `{ key, cert }`, the gateway serves HTTPS. */
export async function startProject(cloud, { tls } = {}) {
  const admin = await (adminLogin ??= logIn(cloud.urls, "admin", cloud.password));
  const [name, password] = [`test-${randomBytes(4).toString("hex")}`, randomBytes(12).toString("hex")];
  const { project } = await admin.identity("POST", "/projects", { project: { name } });
  const { user } = await admin.identity("POST", "/users", { user: { name, password } });
  await grantRole(admin, { projectId: project.id, userId: user.id }, "member");
  const member = await logIn(cloud.urls, name, password);

  const [history, secrets] = [[], [password]];
  /** By volume id: each status that Cinder has reported. */
  const statuses = new Map();
  const gateway = await startGateway(cloud.urls, {
    tls,
    overhear(exchange) {
      const [change, token] = [changeIn(exchange), exchange.headers["x-subject-token"]];
      for (const { id, status } of statusesIn(exchange))
        statuses.set(id, [...new Set([...(statuses.get(id) ?? []), status])]);
      const isFailedCreate = change?.event === "deleted" && statuses.get(change.id)?.join() === "creating,error";
      const byClient = change?.vmId && { wasRunning: !servers.isStopped(change.vmId) };
      if (change) history.push({ ...change, ...(isFailedCreate && { isFailedCreate }), ...(byClient && { byClient }) });
      if (token) secrets.push(token);
    },
  });
  const volumes = volumesOf(member, history);
  const { thawAll, ...servers } = serversOf(cloud, member, volumes);
  const switches = join(cloud.folder, "faults", project.id);
  mkdirSync(switches);

  return {
    ...volumes,
    ...servers,
    url: gateway.origin,
    ca: tls?.cert,
    projectId: project.id,
    userId: user.id,
    /** Of both the user and the project. */
    name,
    password,
    admin,
    member,
    /** The changes that were accepted through the gateway, and the volumes planted, in order. */
    history,
    /** Passwords and tokens, which must show nowhere. */
    secrets: () => secrets,
    async applicationCredential(fields) {
      const wanted = { application_credential: { name: randomBytes(4).toString("hex"), ...fields } };
      const reply = await member.identity("POST", `/users/${user.id}/application_credentials`, wanted);
      secrets.push(reply.application_credential.secret);
      return reply.application_credential;
    },
    /** What `openstack volume set --state` sends, which takes an administrator. */
    resetStatus: (id, state) => admin.volume("POST", `/volumes/${id}/action`, { "os-reset_status": state }),
    runInNovaDatabase: (statement) => runSql(cloud, "nova", statement),
    setQuota: (limits) => admin.volume("PUT", `/os-quota-sets/${project.id}`, { quota_set: limits }),
    /**
     * Makes a step "hang" or "fail" for this project, until the function returned is called. The storage has create,
     * extend, delete, snapshot, connect, backup and restore; the hypervisor has attach, detach and rescan.
     */
    fault(step, how) {
      writeFileSync(join(switches, "next"), how);
      renameSync(join(switches, "next"), join(switches, step));
      return () => rmSync(join(switches, step), { force: true });
    },
    /** An outage of the whole cloud, as this project's clients see it. */
    stop: gateway.stop,
    start: gateway.start,
    async close() {
      rmSync(switches, { recursive: true, force: true });
      thawAll();
      await gateway.stop();
    },
  };
}

/** The cloud.conf for a project. `overrides` replace its keys, and `undefined` drops one. */
export function cloudConf({ url, name, password, projectId }, overrides) {
  const keys = {
    "auth-url": `${url}/identity/v3`,
    username: name,
    password,
    "tenant-id": projectId,
    "domain-name": "Default",
    region: REGION,
    ...overrides,
  };
  const lines = Object.entries(keys).flatMap(([key, value]) => (value === undefined ? [] : `${key} = ${value}\n`));
  return `[Global]\n${lines.join("")}`;
}
