// Real Keystone, Cinder, Nova and Placement over MySQL and RabbitMQ, all on loopback. The storage array and the
// hypervisor are stand-ins (see python/), and so are Neutron and Glance (stubs.ts).
import { randomBytes } from "node:crypto";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { freePort } from "../ports.ts";
import { startDatabase } from "./database.ts";
import { installOpenStack, PREFIX } from "./install.ts";
import { processesIn, program, wsgiServer } from "./processes.ts";
import { grantRole, logIn } from "./session.ts";
import { HOSTS, PAGE_SIZE, REGION, urlsOf, writeSettings } from "./settings.ts";
import { startStubs } from "./stubs.ts";

const LISTENERS = ["keystone", "cinder", "nova", "placement", "stubs", "mysql", "rabbitmq", "epmd", "erlang"];
export const FLAVOR_ID = "small";

/** Starts an instance, unless OPENSTACK_FOLDER names one that is running. `info` is plain data. */
export async function startOpenStack({ pageSize = PAGE_SIZE } = {}) {
  const running = process.env.OPENSTACK_FOLDER;
  if (running) return { info: JSON.parse(readFileSync(join(running, "info.json"), "utf8")), stop: async () => {} };

  installOpenStack();
  const folder = mkdtempSync(join(tmpdir(), "stowage-openstack-"));
  for (const name of ["volumes", "backups", "guests", "faults", ...Object.keys(HOSTS)]) mkdirSync(join(folder, name));
  const ports = {};
  for (const name of LISTENERS) ports[name] = await freePort();
  const [password, urls, processes] = [randomBytes(12).toString("hex"), urlsOf(ports), processesIn(folder)];
  const instance = { folder, ports, password, urls, processes, pageSize };
  const stubs = await startStubs(ports.stubs);
  const stopServers = () => Promise.all([processes.stop(), stubs.stop()]);

  try {
    writeSettings(instance);
    const [admin] = await Promise.all([startIdentity(instance), startMessageQueue(instance)]);
    await Promise.all([startCinder(instance, admin), startNova(instance, admin)]);
  } catch (error) {
    await stopServers();
    throw error;
  }
  const info = { folder, ports, urls, password, pids: processes.pids() };
  writeFileSync(join(folder, "info.json"), JSON.stringify(info));
  return { info, stop: () => stopServers().then(() => rmSync(folder, { recursive: true, maxRetries: 3 })) };
}

async function startMessageQueue({ folder, ports, processes }) {
  const erlang = { ERL_EPMD_ADDRESS: "127.0.0.1", ERL_EPMD_PORT: ports.epmd, ERL_INETRC: join(folder, "inetrc") };
  processes.start("epmd", ["epmd"], erlang);
  await processes.listening(ports.epmd);
  processes.start("rabbitmq", [join(PREFIX, "lib/rabbitmq/sbin/rabbitmq-server")], {
    ...erlang,
    RABBITMQ_NODENAME: "stack@localhost",
    RABBITMQ_DIST_PORT: ports.erlang,
    RABBITMQ_CONFIG_FILE: join(folder, "rabbitmq.conf"),
    RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, "rabbitmq-plugins"),
    RABBITMQ_MNESIA_BASE: join(folder, "rabbitmq"),
    RABBITMQ_LOG_BASE: join(folder, "rabbitmq"),
    RABBITMQ_LOGS: "-",
    // No busy waiting, and the cluster port on loopback too.
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS:
      "+sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}",
  });
  await processes.listening(ports.rabbitmq);
}

/** Resolves with the administrator's session. The services log in as the administrator too. */
async function startIdentity(instance) {
  const { ports, password, urls, processes } = instance;
  await startDatabase(instance);
  processes.start("keystone", wsgiServer("keystone.wsgi.api", ports.keystone));
  processes.start("placement", wsgiServer("placement.wsgi.api", ports.placement));
  const flags = { password, "region-id": REGION, "public-url": urls.identity, "internal-url": urls.identity };
  const bootstrap = Object.entries(flags).map(([flag, value]) => `--bootstrap-${flag}=${value}`);
  await processes.run("keystone-manage", program("keystone.cmd.manage", "keystone", "bootstrap", ...bootstrap));
  await processes.listening(ports.keystone);

  const admin = await logIn(urls, "admin", password);
  await grantRole(admin, admin, "service");
  const catalog = {
    "block-storage": urls.volume,
    volumev3: `${urls.volume}/%(project_id)s`,
    compute: urls.compute,
    placement: urls.placement,
  };
  for (const [type, url] of Object.entries(catalog)) {
    const { service } = await admin.identity("POST", "/services", { service: { type, name: type } });
    for (const audience of ["public", "internal"]) {
      const endpoint = { service_id: service.id, region_id: REGION, interface: audience, url };
      await admin.identity("POST", "/endpoints", { endpoint });
    }
  }
  return admin;
}

async function startCinder({ processes }, admin) {
  for (const part of ["api", "scheduler", "volume"]) {
    processes.start(`cinder-${part}`, program(`cinder.cmd.${part}`, "cinder"));
  }
  processes.start("cinder-backup", program("file_backup", "cinder"));
  const pools = async () => (await admin.volume("GET", "/scheduler-stats/get_pools")).pools;
  await processes.waitFor("Cinder's two pools", async () => (await pools()).length === 2);
  const backupServices = async () => (await admin.volume("GET", "/os-services?binary=cinder-backup")).services;
  await processes.waitFor("cinder-backup", async () => (await backupServices()).length === 1);
  const multiattach = { name: "multiattach", extra_specs: { multiattach: "<is> True" } };
  for (const volume_type of [multiattach, { name: "fast" }]) await admin.volume("POST", "/types", { volume_type });
}

async function startNova({ folder, ports, processes }, admin) {
  const hosts = Object.keys(HOSTS);
  await processes.listening(ports.placement);
  processes.start("nova-api", wsgiServer("nova.wsgi.osapi_compute", ports.nova));
  for (const part of ["conductor", "scheduler"]) processes.start(`nova-${part}`, program(`nova.cmd.${part}`, "nova"));
  for (const host of hosts) {
    const own = { OS_DEFAULT__HOST: host, OS_DEFAULT__STATE_PATH: join(folder, host) };
    processes.start(host, program("loop_compute", "nova"), own);
  }
  await processes.waitFor("the compute hosts", async () => {
    const { hypervisors } = await admin.compute("GET", "/os-hypervisors");
    const { resource_providers: providers } = await admin.placement("GET", "/resource_providers?resources=VCPU:1");
    return hypervisors.length === hosts.length && providers.length === hosts.length;
  });

  await admin.compute("POST", "/flavors", { flavor: { id: FLAVOR_ID, name: FLAVOR_ID, ram: 128, vcpus: 1, disk: 1 } });
  for (const [host, zone] of Object.entries(HOSTS)) {
    const { aggregate } = await admin.compute("POST", "/os-aggregates", {
      aggregate: { name: host, availability_zone: zone },
    });
    await admin.compute("POST", `/os-aggregates/${aggregate.id}/action`, { add_host: { host } });
  }
}
