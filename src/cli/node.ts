import { once } from "node:events";
import type { Command } from "commander";
import { sleep } from "../base/async.ts";
import { asFailure, onlyFailure } from "../base/failure.ts";
import { KeyedMutex } from "../base/keyed-mutex.ts";
import { createLogger, type Logger } from "../base/log.ts";
import { VERSION } from "../base/version.ts";
import type { ListenAddress } from "../config/controller.ts";
import { readNodeConfig } from "../config/node.ts";
import { identityService } from "../csi/identity.ts";
import { AttachLimit, hardwareOf } from "../csi/node/attach-limit.ts";
import { MountMonitor } from "../csi/node/monitor.ts";
import { offerToKubelet } from "../csi/node/registration.ts";
import { nodeService } from "../csi/node/service.ts";
import { NodeStatus } from "../csi/node/status.ts";
import { serve } from "../csi/transport/server.ts";
import type { ClusterWork } from "../node/connect.ts";
import { shutdownSignal } from "./shutdown.ts";
import { serveStatus } from "./status-server.ts";

const PORT_RETRY_MS = 1_000;

const HELP = `Mounts disks and Gluster volumes on this machine, as the CSI node service for kubelet or Nomad. It needs root.

  PROVISIONER_NAME     As for the controller; gives the driver's name
  CSI_DRIVER_NAME      The driver's name (default: PROVISIONER_NAME with / as .)
  KUBELET_ROOT         Kubelet's folder (default: /var/lib/kubelet)
  CSI_ENDPOINT         unix:///path (default: plugins/DRIVER/csi.sock in KUBELET_ROOT).
                       A socket inside KUBELET_ROOT is registered with kubelet.
  NODE_ID              Default: the system UUID, or else the host name
  DEVICE_FOLDER        Where udev links disks by serial and WWN (default: /dev/disk/by-id)
  DEVICE_WAIT_SECONDS  How long a disk may take to appear or grow (default: 30)
  MAX_VOLUMES          How many volumes the scheduler may put on this node (default: no limit)
  HTTP_ADDRESS         For /healthz, /readyz and /metrics (default: none)
  READY_FILE           Exists while the plugin is ready (default: none)
  KUBECONFIG           For events and iSCSI volumes (default: in-cluster, or else neither)
  NODE_NAME            The Node's name, for events (default: the host name)
  POD_NAMESPACE, POD_NAME, POD_UID
                       The plugin's own pod, on which it reports to stowage doctor
  LOG_LEVEL            Default: info`;

export function define(command: Command): void {
  command.addHelpText("after", `\n${HELP}`);
}

export async function main(): Promise<number> {
  const config = readNodeConfig(process.env);
  const { driverName, socket, registrationSocket, nodeId } = config;
  const log = createLogger(config.logLevel);
  const shutdown = shutdownSignal();
  const stopping = once(shutdown, "abort");
  const mutex = new KeyedMutex();
  const status = new NodeStatus(driverName, config.readyFile, Boolean(registrationSocket), log);

  const limit = new AttachLimit(config.maxVolumes, hardwareOf(config));
  const services = { "csi.v1.Identity": identityService(driverName), "csi.v1.Node": nodeService(config, mutex, limit) };
  const stop = await serve(socket, services, log);
  log.info({ version: VERSION, driverName, socket, registrationSocket, nodeId }, "serving");
  if (config.http) void serveStatusWhenFree(config.http, status, log);

  if (registrationSocket) {
    // A plugin with no way to the API server never loads its client.
    const cluster = config.kube && (await import("../node/connect.ts")).connect(config.kube, config, log, shutdown);
    void monitorMounts(driverName, cluster, mutex, status, log, shutdown);
    const observer = {
      log,
      setProblem: (problem?: string) => status.setProblem(problem),
      remind: (problem: string) => cluster?.reportNotRegistered(problem),
      begun: () => limit.reset(),
    };
    await offerToKubelet(registrationSocket, { name: driverName, endpoint: socket }, observer, shutdown);
  }
  await stopping;
  await stop();
  // A call whose caller has given up may still be formatting a disk.
  await mutex.idle();
  return 0;
}

/** The port is the host's, and the plugin that this one replaces still has it. Mounting never waits for it. */
async function serveStatusWhenFree(address: ListenAddress, status: NodeStatus, log: Logger): Promise<void> {
  for (let tries = 1; ; tries++) {
    const outcome = await serveStatus(address, status).catch(onlyFailure);
    if (!(outcome instanceof Error)) return log.info({ address: outcome.address() }, "serving metrics");
    if (tries % 60 === 0) log.warn(outcome.explanation);
    await sleep(PORT_RETRY_MS);
  }
}

function monitorMounts(
  driverName: string,
  cluster: ClusterWork | undefined,
  mutex: KeyedMutex,
  status: NodeStatus,
  log: Logger,
  shutdown: AbortSignal,
): Promise<void> {
  return new MountMonitor(driverName, mutex, log).run(async (ofCsi) => {
    const ofIscsi = await cluster?.checkIscsi().catch((error: unknown) => {
      log.warn(`the iSCSI volumes were not checked: ${asFailure(error).explanation}`);
    });
    const mounts = [...ofCsi, ...(ofIscsi ?? [])];
    status.setAbnormal(mounts);
    await cluster?.reportMounts(mounts);
  }, shutdown);
}
