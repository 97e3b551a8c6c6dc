import { once } from "node:events";
import { createLogger } from "../base/log.ts";
import { KeyedMutex } from "../base/keyed-mutex.ts";
import { readNodeConfig } from "../config/node.ts";
import { identityService } from "../csi/identity.ts";
import { nodeService } from "../csi/node/service.ts";
import { offerToKubelet } from "../csi/node/registration.ts";
import { serve } from "../csi/transport/server.ts";
import { shutdownSignal } from "./shutdown.ts";
import { parseFlags } from "./usage.ts";

const HELP = `Usage: stowage node

Mounts disks and Gluster volumes on this machine, as the CSI node service for kubelet or Nomad. It needs root.

  PROVISIONER_NAME     As for the controller; gives the driver's name
  CSI_DRIVER_NAME      The driver's name (default: PROVISIONER_NAME with / as .)
  KUBELET_ROOT         Kubelet's folder (default: /var/lib/kubelet)
  CSI_ENDPOINT         unix:///path (default: plugins/DRIVER/csi.sock in KUBELET_ROOT).
                       A socket inside KUBELET_ROOT is registered with kubelet.
  NODE_ID              Default: the system UUID, or else the host name
  DEVICE_FOLDER        Where udev links disks by serial and WWN (default: /dev/disk/by-id)
  DEVICE_WAIT_SECONDS  How long a disk may take to appear or grow (default: 30)
  LOG_LEVEL            Default: info`;

export async function main(args: string[]): Promise<number> {
  const { values } = parseFlags("node", { args, options: { help: { type: "boolean", short: "h" } } });
  if (values.help) {
    console.log(HELP);
    return 0;
  }
  const { driverName, socket, registrationSocket, nodeId, ...config } = readNodeConfig(process.env);
  const log = createLogger(config.logLevel);
  const shutdown = shutdownSignal();
  const stopping = once(shutdown, "abort");
  const mutex = new KeyedMutex();

  const node = nodeService(nodeId, { folder: config.deviceFolder, waitMs: config.deviceWaitMs }, mutex);
  const stop = await serve(socket, { "csi.v1.Identity": identityService(driverName), "csi.v1.Node": node }, log);
  log.info({ driverName, socket, registrationSocket, nodeId }, "serving");

  if (registrationSocket)
    await offerToKubelet(registrationSocket, { name: driverName, endpoint: socket }, log, shutdown);
  await stopping;
  await stop();
  // A call whose caller has given up may still be formatting a disk.
  await mutex.idle();
  return 0;
}
