// Runs the shipped Nomad files on a real agent.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT, STOWAGE } from "./build.ts";
import { debianPackages } from "./components.ts";
import { letThrough, startNomad } from "./nomad.ts";
import { until } from "./wait.ts";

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

/** `storages` are as csi-backends.ts gives them, each under the name of its volume file. Stop the sandbox first. */
export async function startNomadFor(box, storages) {
  debianPackages(["busybox-static"]);
  const all = Object.values(storages);
  const closeRelays = await Promise.all(all.map(({ server }) => letThrough(box, new URL(server.url).port)));
  const nomad = await startNomad(box, Object.assign({}, ...all.map(({ nodeVariables }) => nodeVariables)));
  const write = (name, text) => {
    writeFileSync(join(box.folder, name), text, { mode: 0o755 });
    return join(box.folder, name);
  };
  const eventually = (what, probe) =>
    until(what, probe, { interval: 500, timeout: 90_000 }).catch((error) => {
      throw new Error(`${error.message}\n${nomad.log().slice(-4000)}`);
    });
  const command = write("stowage", `#!/bin/sh\nexec ${process.execPath} ${STOWAGE} "$@"\n`);

  async function runPlugin(id, storage) {
    const items = Object.entries(storage.variables).map(([name, value]) => `${name}=${value}`);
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

  /** A volume is created, written by one job, read by another and deleted. */
  async function expectVolumeToWork(id, mode, expect) {
    const storage = storages[id];
    const { server } = storage;
    await runPlugin(id, storage);
    // Several back ends may run at once, so the plugin and the volume take the back end's name.
    const shipped = readFileSync(join(ROOT, `nomad/${id}.volume.hcl`), "utf8");
    const spec = shipped.replace(/^((plugin_)?id +=).*/gm, `$1 "${id}"`);
    await nomad.cli("volume", "create", write(`${id}.hcl`, spec));
    expect(await server.volumes()).toHaveLength(1);

    const runToEnd = async (name, readOnly, script, source = id) => {
      await nomad.cli("job", "run", "-detach", write(`${name}.hcl`, batchJob(name, source, mode, readOnly, script)));
      const ended = await eventually(`job ${name}`, async () =>
        (await nomad.get(`job/${name}/allocations`)).find(({ ClientStatus }) => /complete|failed/.test(ClientStatus)),
      );
      const story = ended.TaskStates.main.Events.map(({ DisplayMessage }) => DisplayMessage).join("\n");
      expect(ended.ClientStatus, story).toBe("complete");
      await eventually("the claim to end", async () => {
        const volumes = await nomad.get(`volumes?type=csi&plugin_id=${id}`);
        const { CurrentReaders, CurrentWriters } = volumes.find(({ ID }) => ID === source);
        return (
          CurrentReaders + CurrentWriters === 0 && box.mounts(`${nomad.clientStateFolder}/csi/node/${id}/`).length === 0
        );
      });
      return nomad.cli("alloc", "logs", ended.ID);
    };
    await runToEnd(`${id}-writer`, false, "busybox id -u > /data/note");
    const seen = await runToEnd(`${id}-reader`, true, "busybox cat /data/note; echo x > /data/note || echo read-only");
    expect(seen).toBe("65534\nread-only");

    expect(server.history.filter(({ event }) => event === "created")).toHaveLength(1);
    if (server.snapshots) {
      await eventually("the snapshot", () => nomad.cli("volume", "snapshot", "create", id, "monday"));
      const [{ ID }] = (await nomad.get(`volumes/snapshot?plugin_id=${id}`)).Snapshots;
      const restored = `snapshot_id = "${ID}"\n${spec.replace(/^(id|name) +=.*/gm, '$1 = "restored"')}`;
      await nomad.cli("volume", "create", write("restored.hcl", restored));
      expect(await runToEnd(`${id}-restored`, true, "busybox cat /data/note", "restored")).toBe("65534");
      await nomad.cli("volume", "snapshot", "delete", id, ID);
      await eventually("the delete", () => nomad.cli("volume", "delete", "restored"));
      expect(await server.snapshots()).toEqual([]);
    }

    await eventually("the delete", () => nomad.cli("volume", "delete", id));
    expect(await server.volumes()).toEqual([]);
  }

  return { expectVolumeToWork, stop: () => closeRelays.forEach((close) => close()) };
}
