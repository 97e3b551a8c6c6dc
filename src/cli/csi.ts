import { once } from "node:events";
import type { Command } from "commander";
import type { BackendType } from "../backends/backend-type.ts";
import { closeBackendTypes, createBackendTypes } from "../backends/table.ts";
import { KeyedMutex } from "../base/keyed-mutex.ts";
import { createLogger } from "../base/log.ts";
import { VERSION } from "../base/version.ts";
import { readCsiConfig } from "../config/csi.ts";
import { controllerService } from "../csi/controller/service.ts";
import { openStorage } from "../csi/controller/storage.ts";
import { identityService } from "../csi/identity.ts";
import { serve } from "../csi/transport/server.ts";
import { shutdownSignal } from "./shutdown.ts";

const HELP = `Creates, attaches, grows and deletes volumes as a CSI controller service, with no Kubernetes. It serves one back end.
Run one copy for each PROVISIONER_NAME.

  CSI_ENDPOINT       unix:///path; Nomad sets it
  PROVISIONER_NAME   Marks this deployment's volumes, and gives the driver's name
  CSI_DRIVER_NAME    The driver's name (default: PROVISIONER_NAME with / as .)
  USE_PROXY          true to follow HTTPS_PROXY, HTTP_PROXY and NO_PROXY
  LOG_LEVEL          Default: info`;

function helpFor({ name, variables }: BackendType): string[] {
  const lines = Object.entries(variables?.help ?? {}).map(([variable, use]) => `  ${variable.padEnd(17)}  ${use}`);
  return variables ? ["", `For ${name}:`, ...lines] : [];
}

export function define(command: Command): void {
  const help = (): string =>
    ["", HELP, ...createBackendTypes({ observe: () => undefined }).flatMap(helpFor)].join("\n");
  command.addHelpText("after", help);
}

export async function main(): Promise<number> {
  const config = readCsiConfig(process.env);
  const { driverName, socket } = config;
  const log = createLogger(config.logLevel);
  const stopping = once(shutdownSignal(), "abort");
  const backendTypes = createBackendTypes({
    observe: (backend, operation, result, seconds) => log.debug({ backend, operation, result, seconds }, "request"),
  });

  const storage = await openStorage(backendTypes, process.env, config.tag);
  const controller = controllerService(storage, new KeyedMutex());
  const services = { "csi.v1.Identity": identityService(driverName), "csi.v1.Controller": controller };
  const stop = await serve(socket, services, log);
  log.info({ version: VERSION, driverName, socket, backend: storage.backendType.name }, "serving");

  await stopping;
  await stop();
  await closeBackendTypes(backendTypes);
  return 0;
}
