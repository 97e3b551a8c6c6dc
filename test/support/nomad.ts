// A real Nomad agent in a sandbox, whose network leads nowhere but to the ports that a test lets through.
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { condaPrograms } from "./components.ts";
import { until } from "./wait.ts";

const agentConfig = (folder) => `
data_dir = "${folder}"
bind_addr = "127.0.0.1"
disable_update_check = true
advertise {
  http = "127.0.0.1"
  rpc = "127.0.0.1"
  serf = "127.0.0.1"
}
consul {
  auto_advertise = false
  server_auto_join = false
  client_auto_join = false
}
server {
  enabled = true
  bootstrap_expect = 1
}
client {
  enabled = true
  network_interface = "lo"
  cpu_total_compute = 4000
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist" = "exec,raw_exec"
  }
  chroot_env {
    "/bin/busybox" = "/bin/busybox"
  }
}
plugin "raw_exec" {
  config {
    enabled = true
  }
}`;

const RELAY = `const net = require("net"), { pipeline } = require("stream"), [, port, socket] = process.argv;
net.createServer((near) => pipeline(near, net.connect(socket), near, () => {})).listen(port, "127.0.0.1");`;

/** Makes a loopback port of the host answer on the sandbox's loopback too. Resolves with a function that ends it. */
export async function letThrough(box, port) {
  const socket = join(box.folder, `port-${port}.sock`);
  const server = createServer((near) => pipeline(near, connect(port, "127.0.0.1"), near, () => {}));
  await once(server.listen(socket), "listening");
  box.start(`port-${port}`, [process.execPath, "-e", RELAY, String(port), socket]);
  return () => server.close();
}

/** `env` reaches the agent's raw_exec tasks. */
export async function startNomad(box, env = {}) {
  const programs = condaPrograms("nomad", ["nomad"], ["nomad"]);
  // Plugins' sockets lie deep below it, so it must be short.
  const dataFolder = "/var/lib/nomad";
  const config = join(box.folder, "nomad.hcl");
  writeFileSync(config, agentConfig(dataFolder));
  box.controlGroups.push(
    "nomad",
    "nomad/share",
    "nomad/reserve",
    "nomad.slice",
    "nomad.slice/share.slice",
    "nomad.slice/reserve.slice",
  );
  const agent = box.start("nomad", [programs.nomad, "agent", "-config", config], { env });
  const cli = (...args) => box.run("env", "-i", "CHECKPOINT_DISABLE=1", programs.nomad, ...args);
  const get = async (path) => JSON.parse(await cli("operator", "api", "-X", "GET", `/v1/${path}`));
  await until("Nomad", async () => (await get("nodes"))[0].Status === "ready", { interval: 250 }).catch((error) => {
    throw new Error(`${error.message}\n${agent.log().slice(-3000)}`);
  });
  return { cli, get, log: agent.log, clientStateFolder: join(dataFolder, "client") };
}
