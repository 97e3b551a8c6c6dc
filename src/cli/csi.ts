import { once } from "node:events";
import { createBackendTypes } from "../backends/table.ts";
import { createLogger } from "../base/log.ts";
import { KeyedMutex } from "../base/keyed-mutex.ts";
import { readCsiConfig } from "../config/csi.ts";
import { controllerService } from "../csi/controller/service.ts";
import { identityService } from "../csi/identity.ts";
import { serve } from "../csi/transport/server.ts";
import { openStorage } from "../csi/controller/storage.ts";
import { shutdownSignal } from "./shutdown.ts";
import { parseFlags } from "./usage.ts";

const HELP = `Usage: stowage csi

Creates, attaches, grows and deletes volumes as a CSI controller service, with no Kubernetes. It serves one back end.
Run one copy for each PROVISIONER_NAME.

  CSI_ENDPOINT       unix:///path; Nomad sets it
  PROVISIONER_NAME   Marks this deployment's volumes, and gives the driver's name
  CSI_DRIVER_NAME    The driver's name (default: PROVISIONER_NAME with / as .)
  LOG_LEVEL          Default: info

oVirt disks:
  OVIRT_URL, OVIRT_USERNAME, OVIRT_PASSWORD
  OVIRT_CA_BUNDLE    The engine's CA, as PEM text
  OVIRT_INSECURE     true skips the certificate check

Gluster file volumes:
  HEKETI_URL
  HEKETI_USER        Default: admin
  HEKETI_KEY         Leave it out for a Heketi that takes no login
  HEKETI_CA_BUNDLE   Heketi's CA, as PEM text`;

export async function main(args: string[]): Promise<number> {
  const { values } = parseFlags("csi", { args, options: { help: { type: "boolean", short: "h" } } });
  if (values.help) {
    console.log(HELP);
    return 0;
  }
  const config = readCsiConfig(process.env);
  const { driverName, socket } = config;
  const log = createLogger(config.logLevel);
  const stopping = once(shutdownSignal(), "abort");
  const backendTypes = createBackendTypes({
    observe: (backend, operation, result, seconds) => log.debug({ backend, operation, result, seconds }, "request"),
  });

  const controller = controllerService(openStorage(backendTypes, config), new KeyedMutex());
  const services = { "csi.v1.Identity": identityService(driverName), "csi.v1.Controller": controller };
  const stop = await serve(socket, services, log);
  log.info({ driverName, socket, backend: config.backend }, "serving");

  await stopping;
  await stop();
  return 0;
}
