import type { AddressInfo } from "node:net";
import { setFlagsFromString } from "node:v8";
import type { Command } from "commander";
import { closeBackendTypes, createBackendTypes } from "../backends/table.ts";
import { createLogger } from "../base/log.ts";
import { VERSION } from "../base/version.ts";
import { readControllerConfig } from "../config/controller.ts";
import { DEFAULT_PROVISIONER_NAME } from "../config/names.ts";
import { Manager } from "../controllers/manager.ts";
import { Metrics } from "../controllers/metrics.ts";
import { KubeClient } from "../kube/client.ts";
import { loadKubeConfig, namespaceOf } from "../kube/kubeconfig.ts";
import { shutdownSignal } from "./shutdown.ts";
import { serveStatus } from "./status-server.ts";

const HELP = `Runs the controller. The flags are the old provisioner's, and work with one dash too; the environment wins.

  PROVISIONER_NAME  the name that classes point at (${DEFAULT_PROVISIONER_NAME})
  POD_NAMESPACE     the storage namespace (the service account's or the context's)
  POD_NAME          the Lease identity (host name and a random suffix)
  KUBECONFIG        as for kubectl (in-cluster)
  CLUSTER_NAME      written onto Cinder volumes, as by cinder-csi's --cluster (none)
  LEASE_SECONDS     the Lease's duration (15)
  KEEP_DELETED_FOR  how long a volume outlasts its deleted claim, such as 72h (0)
  FAILOVER          true to taint a Node that is not Ready once its VM is off (false)
  ATTACHMENT_CHECK_SECONDS
                    how often attached disks are compared with VolumeAttachments (60)
  STORAGE_CAPACITY  true to tell the scheduler of free space (false)
  USE_PROXY         true to follow HTTPS_PROXY, HTTP_PROXY and NO_PROXY (false)
  HTTP_ADDRESS      for /healthz, /readyz and /metrics (:8080)
  CSI_DRIVER_NAME   the driver of CSI PVs (PROVISIONER_NAME with / as .)
  LOG_LEVEL         trace, debug, info, warn, error, fatal or silent (info)`;

/** Without either of these, a burst of claims grows the heap by some 20 MiB that it has no lasting use for. */
const V8_FLAGS = ["--semi-space-growth-factor=1", "--heap-growing-percent=25"];

export function define(command: Command): void {
  command
    .usage("[FLAGS]")
    .option("--id <NAME>", "stands for PROVISIONER_NAME")
    .option("--master <URL>", "the API server's address")
    .option("--kubeconfig <FILE>", "stands for KUBECONFIG")
    .addHelpText("after", `\n${HELP}`);
}

export async function main(command: Command): Promise<number> {
  V8_FLAGS.forEach((flag) => setFlagsFromString(flag));
  const config = readControllerConfig(process.env, command.opts());
  const kubeConfig = loadKubeConfig(config.kube);
  const namespace = config.namespace ?? namespaceOf(kubeConfig);
  const log = createLogger(config.logLevel);
  const metrics = new Metrics();
  const backendTypes = createBackendTypes({ observe: metrics.observe.bind(metrics), clusterName: config.clusterName });
  const manager = new Manager(new KubeClient(kubeConfig), { ...config, namespace, backendTypes }, metrics, log);
  const shutdown = shutdownSignal();
  const server = await serveStatus(config.http, {
    problems: () => manager.problems,
    metrics: async () => metrics.render(await manager.readings()),
  });
  const { port } = server.address() as AddressInfo;
  const { identity, names } = config;
  log.info({ version: VERSION, provisioner: names.provisioner, namespace, identity, port }, "started");

  await manager.run(shutdown);
  await closeBackendTypes(backendTypes);
  log.info("stopped");
  return 0;
}
