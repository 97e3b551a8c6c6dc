import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, test } from "vitest";
import { ROOT, STOWAGE } from "../support/build.ts";
import { debianPackages, skipUnlessRoot } from "../support/components.ts";
import { engineBehind, heketiBehind } from "../support/csi-backends.ts";
import { letThrough, startNomad } from "../support/nomad.ts";
import { startSandbox } from "../support/sandbox.ts";
import { until } from "../support/wait.ts";

const batchJob = (name, source, accessMode, readOnly, script) => `
job "${name}" {
  type = "batch"
  group "main" {
    volume "data" {
      type = "csi"
      source = "${source}"
      read_only = ${readOnly}
      access_mode = "${accessMode}"
      attachment_mode = "file-system"
    }
    restart { attempts = 0 }
    reschedule { attempts = 0 }
    task "main" {
      driver = "exec"
      config {
        command = "/bin/busybox"
        args = ["sh", "-c", "${script}"]
      }
      volume_mount {
        volume = "data"
        destination = "/data"
      }
    }
  }
}`;

describe.skipIf(skipUnlessRoot)("with the shipped Nomad files", () => {
  let box, nomad, command;
  const storages = {};
  const closeRelays = [];
  const write = (name, text) => {
    writeFileSync(join(box.folder, name), text, { mode: 0o755 });
    return join(box.folder, name);
  };
  const eventually = (what, probe) =>
    until(what, probe, { interval: 500, timeout: 90_000 }).catch((error) => {
      throw new Error(`${error.message}\n${nomad.log().slice(-4000)}`);
    });

  beforeAll(async () => {
    debianPackages(["busybox-static"]);
    box = await startSandbox();
    storages.ovirt = await engineBehind(box);
    storages.gluster = await heketiBehind(box);
    for (const { server } of Object.values(storages)) closeRelays.push(await letThrough(box, server.port));
    nomad = await startNomad(box, storages.ovirt.nodeVariables);
    command = write("stowage", `#!/bin/sh\nexec ${process.execPath} ${STOWAGE} "$@"\n`);
  });
  afterAll(async () => {
    await box?.stop();
    for (const close of closeRelays) close();
    for (const storage of Object.values(storages)) await storage.stop();
  });

  async function runPlugin(id) {
    const items = Object.entries(storages[id].variables).map(([name, value]) => `${name}=${value}`);
    await eventually("the variable", () => nomad.cli("var", "put", `nomad/jobs/${id}-controller`, ...items));
    const variables = [`command=${command}`, `plugin_id=${id}`, "provisioner_name=example.org/nomad"];
    const runJob = (file, ...more) =>
      nomad.cli("job", "run", "-detach", ...[...variables, ...more].map((one) => `-var=${one}`), join(ROOT, file));
    await runJob("nomad/controller.nomad.hcl");
    await runJob("nomad/node.nomad.hcl", `client_state_dir=${nomad.clientStateFolder}`);
    await eventually("the plugin", async () => {
      const plugin = await nomad.get(`plugin/csi/${id}`);
      return plugin.ControllersHealthy === 1 && plugin.NodesHealthy === 1;
    });
  }

  test.concurrent.for([
    ["ovirt", "single-node-writer"],
    ["gluster", "multi-node-multi-writer"],
  ])("%s: a volume is created, written by one job, read by another and deleted", async ([id, mode], { expect }) => {
    const { server } = storages[id];
    await runPlugin(id);
    // Both back ends run at once here, so the plugin and the volume take the back end's name.
    const shipped = readFileSync(join(ROOT, `nomad/${id}.volume.hcl`), "utf8");
    await nomad.cli("volume", "create", write(`${id}.hcl`, shipped.replace(/^((plugin_)?id +=).*/gm, `$1 "${id}"`)));
    expect(server.volumes()).toHaveLength(1);

    const runToEnd = async (name, readOnly, script) => {
      await nomad.cli("job", "run", "-detach", write(`${name}.hcl`, batchJob(name, id, mode, readOnly, script)));
      const ended = await eventually(`job ${name}`, async () =>
        (await nomad.get(`job/${name}/allocations`)).find(({ ClientStatus }) => /complete|failed/.test(ClientStatus)),
      );
      const story = ended.TaskStates.main.Events.map(({ DisplayMessage }) => DisplayMessage).join("\n");
      expect(ended.ClientStatus, story).toBe("complete");
      await eventually("the claim to end", async () => {
        const [{ CurrentReaders, CurrentWriters }] = await nomad.get(`volumes?type=csi&plugin_id=${id}`);
        return (
          CurrentReaders + CurrentWriters === 0 && box.mounts(`${nomad.clientStateFolder}/csi/node/${id}/`).length === 0
        );
      });
      return nomad.cli("alloc", "logs", ended.ID);
    };
    await runToEnd(`${id}-writer`, false, "busybox id -u > /data/note");
    const seen = await runToEnd(`${id}-reader`, true, "busybox cat /data/note; echo x > /data/note || echo read-only");
    expect(seen).toBe("65534\nread-only");

    await eventually("the delete", () => nomad.cli("volume", "delete", id));
    expect(server.volumes()).toEqual([]);
    expect(server.history.filter(({ event }) => event === "created")).toHaveLength(1);
  });
});
