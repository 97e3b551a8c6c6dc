// Runs the built CSI commands and calls them. Kubelet, Nomad and csi-sanity check the wire format; this shares it.
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { rmSync, symlinkSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Client, credentials, status } from "@grpc/grpc-js";
import { expect } from "vitest";
import { serviceDefinition } from "../../src/csi/transport/protocol.ts";
import { STOWAGE } from "./build.ts";
import { attachLoop, detachLoop, deviceFolderIn, setSerial } from "./loop-devices.ts";
import { until } from "./wait.ts";

export const MIB = 2 ** 20;

const METHODS = Object.assign(
  {},
  ...["csi.v1.Identity", "csi.v1.Controller", "csi.v1.Node", "pluginregistration.Registration"].map(serviceDefinition),
);

/** Rejects with `{ status, details }`, where the status is a name such as NOT_FOUND. */
export function callCsi(socket, method, request = {}, options = {}) {
  const client = new Client(`unix:${socket}`, credentials.createInsecure(), { "grpc.use_local_subchannel_pool": 1 });
  const { path, requestSerialize, responseDeserialize } = METHODS[method];
  return new Promise((resolve, reject) =>
    client.makeUnaryRequest(path, requestSerialize, responseDeserialize, request, options, (error, response) =>
      error ? reject(Object.assign(error, { status: status[error.code] })) : resolve(response),
    ),
  ).finally(() => client.close());
}

export const mountAccess = (fsType = "", mode = "SINGLE_NODE_MULTI_WRITER", mountFlags = []) => ({
  mount: { fsType, mountFlags },
  accessMode: { mode },
});
export const blockAccess = (mode = "SINGLE_NODE_MULTI_WRITER") => ({ block: {}, accessMode: { mode } });

/** Starts `stowage node` or `stowage csi` in a sandbox. The controller uses the host's network, for the simulators. */
export async function startPlugin(box, command, env = {}) {
  const name = `${command}-${randomUUID().slice(0, 8)}`;
  const socket = join(box.folder, `${name}.sock`);
  const call = (method, request, options) => callCsi(socket, method, request, options);
  let daemon;
  const start = async () => {
    daemon = box.start(name, [process.execPath, STOWAGE, command], {
      env: { CSI_ENDPOINT: `unix://${socket}`, ...env },
      hostNetwork: command === "csi",
    });
    await until(`stowage ${command}`, () => call("Probe")).catch((error) => {
      throw new Error(`${error.message}\n${daemon.log()}`);
    });
  };
  await start();
  return {
    socket,
    call,
    log: () => daemon.log(),
    stop: (signal) => daemon.stop(signal),
    async crashAndRestart() {
      await daemon.stop("SIGKILL");
      await start();
    },
  };
}

/** Loop devices that stand in for the disks plugged into a VM, linked by serial in `folder`. */
export function loopDevices(box) {
  const { deviceFolder: folder, nodeVariables } = deviceFolderIn(box);
  const devices = [];
  const disks = {
    folder,
    nodeVariables,
    /** `link: false` leaves the link to the test. */
    plug({ mib = 64, link = true, id = randomUUID() } = {}) {
      const image = join(box.folder, `${randomUUID()}.img`);
      writeFileSync(image, "");
      truncateSync(image, mib * MIB);
      const device = attachLoop(image);
      setSerial(folder, device, id);
      devices.push(device);
      const disk = {
        id,
        image,
        device,
        link(name = `scsi-0QEMU_QEMU_HARDDISK_${id}`) {
          rmSync(join(folder, name), { force: true });
          symlinkSync(device, join(folder, name));
        },
        answerAs: (serial) => setSerial(folder, device, serial),
        /** As when it is attached read-only. */
        protect: () => execFileSync("blockdev", ["--setro", device]),
        /** A mounted loop device cannot be removed, so it is emptied, and its bytes come back as another device. */
        replug() {
          const next = disks.plug({ mib, id });
          execFileSync("cp", ["--sparse=always", image, next.image]);
          disk.grow(0);
          disk.answerAs(undefined);
          return next;
        },
        grow(toMib) {
          truncateSync(image, toMib * MIB);
          execFileSync("losetup", ["--set-capacity", device]);
        },
      };
      if (link) disk.link();
      return disk;
    },
    unplugAll() {
      for (const device of devices.splice(0)) {
        // Write protection would outlive the device's use here.
        execFileSync("blockdev", ["--setrw", device]);
        detachLoop(device);
      }
    },
  };
  return disks;
}

/** One volume's calls to the node service, with paths of its own. */
export function nodeVolume(box, plugin, description) {
  const home = box.mkdir("volumes", randomUUID().slice(0, 8));
  const staging = join(home, "staging");
  const at = (name) => join(home, name);
  const { volumeId } = description;
  const staged = { ...description, stagingTargetPath: staging };
  return {
    staging,
    at,
    mounts: () => box.mounts(`${home}/`).map((path) => path.slice(home.length + 1)),
    stage: (changes) => plugin.call("NodeStageVolume", { ...staged, ...changes }),
    unstage: (stagingTargetPath = staging) => plugin.call("NodeUnstageVolume", { volumeId, stagingTargetPath }),
    publish: (name, changes) => plugin.call("NodePublishVolume", { ...staged, targetPath: at(name), ...changes }),
    unpublish: (name) => plugin.call("NodeUnpublishVolume", { volumeId, targetPath: at(name) }),
    stats: async (name) => (await plugin.call("NodeGetVolumeStats", { volumeId, volumePath: at(name) })).usage,
    condition: async (name) =>
      (await plugin.call("NodeGetVolumeStats", { volumeId, volumePath: at(name) })).volumeCondition,
    health: async (name) =>
      (await plugin.call("NodeGetVolumeHealth", { volumeId, volumePublishPath: at(name), stagingTargetPath: staging }))
        .volumeHealth.healthStatuses,
    expand: (name, requiredBytes) =>
      plugin.call("NodeExpandVolume", { volumeId, volumePath: at(name), capacityRange: { requiredBytes } }),
    write: (file, text) => box.shell('printf %s "$1" > "$0"', at(file), text),
    read: (file) => box.run("cat", at(file)),
  };
}

/** For `rejects.toMatchObject`. */
export const refusal = (name, words = "") => ({ status: name, details: expect.stringContaining(words) });
