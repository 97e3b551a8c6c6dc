// The configuration files of one OpenStack instance.
import { copyFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { PREFIX } from "./install.ts";

export const REGION = "RegionOne";
export const DATABASES = ["keystone", "placement", "cinder", "nova", "nova_api", "nova_cell0"];
/** Compute hosts and their zones. Each spare one is for one test, which freezes it. */
export const HOSTS = { host1: "az1", host2: "az2", spare1: "az1", spare2: "az1" };
/** Nova calls a host down once it has been silent for this long. */
const HOST_DOWN_SECONDS = 25;

/** Far below the usual 1,000, so that tests meet lists of several pages. */
export const PAGE_SIZE = 20;

const ini = (sections) =>
  Object.entries(sections)
    .flatMap(([section, values]) => [`[${section}]`, ...Object.entries(values).map((pair) => pair.join(" = "))])
    .join("\n");

export const urlsOf = (ports) => ({
  identity: `http://127.0.0.1:${ports.keystone}/v3`,
  volume: `http://127.0.0.1:${ports.cinder}/v3`,
  compute: `http://127.0.0.1:${ports.nova}/v2.1`,
  placement: `http://127.0.0.1:${ports.placement}`,
  stubs: `http://127.0.0.1:${ports.stubs}`,
});

export function writeSettings({ folder, ports, password, pageSize }) {
  const urls = urlsOf(ports);
  const database = (name) => ({ connection: `mysql+pymysql://stack:${password}@127.0.0.1:${ports.mysql}/${name}` });
  const login = {
    auth_type: "password",
    auth_url: urls.identity,
    username: "admin",
    password,
    project_name: "admin",
    user_domain_id: "default",
    project_domain_id: "default",
  };
  const write = (file, text) => writeFileSync(join(folder, file), `${text}\n`);
  const writeService = (name, { DEFAULT, ...sections }) => {
    const transport_url = `rabbit://stack:${password}@127.0.0.1:${ports.rabbitmq}/`;
    const all = {
      DEFAULT: { host: "controller", transport_url, state_path: folder, periodic_fuzzy_delay: 0, ...DEFAULT },
      database: database(name),
      keystone_authtoken: { ...login, www_authenticate_uri: urls.identity, service_token_roles_required: true },
      service_user: { ...login, send_service_user_token: true },
      oslo_concurrency: { lock_path: join(folder, "locks") },
      ...sections,
    };
    write(`${name}.conf`, ini(all));
  };

  const keys = { key_repository: join(folder, "state/keys") };
  writeService("keystone", {
    identity: { password_hash_rounds: 4 },
    cache: { enabled: true, backend: "dogpile.cache.memory_pickle" },
    fernet_tokens: keys,
    fernet_receipts: keys,
  });
  writeService("placement", { placement_database: database("placement") });
  writeService("cinder", {
    DEFAULT: {
      api_paste_config: join(PREFIX, "etc/cinder/api-paste.ini"),
      resource_query_filters_file: join(PREFIX, "etc/cinder/resource_filters.json"),
      osapi_volume_listen: "127.0.0.1",
      osapi_volume_listen_port: ports.cinder,
      osapi_volume_workers: 1,
      osapi_max_limit: pageSize,
      control_exchange: "cinder",
      periodic_interval: 10,
      service_down_time: 600,
      default_availability_zone: "az1",
      enabled_backends: "az1,az2",
      // cinder-backup runs in this zone alone.
      storage_availability_zone: "az1",
      backup_driver: "file_backup.SwitchedDriver",
      backup_posix_path: join(folder, "backups"),
      backup_compression_algorithm: "zstd",
      backup_file_size: 2 ** 25,
      backup_sha_block_size_bytes: 2 ** 25,
      quota_volumes: 1000,
      quota_snapshots: 1000,
      quota_gigabytes: 10_000,
    },
    backend_defaults: { volume_driver: "file_storage.FileStorage" },
    az1: { backend_availability_zone: "az1" },
    az2: { backend_availability_zone: "az2" },
    nova: login,
  });
  writeService("nova", {
    DEFAULT: { compute_driver: "fake.LoopDriver", report_interval: 4, service_down_time: HOST_DOWN_SECONDS },
    api_database: database("nova_api"),
    conductor: { workers: 1 },
    scheduler: { workers: 1, discover_hosts_in_cells_interval: 3 },
    vnc: { enabled: false },
    cinder: { ...login, cross_az_attach: false },
    glance: { endpoint_override: urls.stubs },
    neutron: { ...login, endpoint_override: urls.stubs },
    placement: login,
    oslo_policy: { policy_file: join(folder, "nova-policy.yaml") },
  });
  const policy = {
    // The one right that a test's user has beyond a member's: choosing the host of a new server.
    "os_compute_api:servers:create:forced_host": "role:member",
    // Some clouds show their users why an action failed. A test gets that by taking this role.
    "os_compute_api:os-instance-actions:events:details": "role:manager",
  };
  write("nova-policy.yaml", JSON.stringify(policy));
  copyFileSync(join(PREFIX, "etc/nova/api-paste.ini"), join(folder, "api-paste.ini"));

  write(
    "rabbitmq.conf",
    `listeners.tcp.1 = 127.0.0.1:${ports.rabbitmq}\ndefault_user = stack\ndefault_pass = ${password}`,
  );
  // Erlang is to resolve no name but this one.
  write("inetrc", '{lookup, [file]}.\n{host, {127,0,0,1}, ["localhost"]}.');
}
