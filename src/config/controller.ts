import { randomBytes } from "node:crypto";
import { hostname } from "node:os";
import * as z from "zod/mini";
import { readServiceConfig, type ClusterConfig } from "./cluster.ts";
import { readLogLevel, readParsed, readText, type Environment } from "./environment.ts";
import { KEEP_TIME, parseKeepSeconds } from "./keep-time.ts";

export interface ListenAddress {
  /** Absent for every interface. */
  host?: string;
  port: number;
}

export interface ControllerConfig extends ClusterConfig {
  identity: string;
  clusterName?: string;
  leaseSeconds: number;
  attachmentCheckSeconds: number;
  keepSeconds: number;
  failover: boolean;
  storageCapacity: boolean;
  http: ListenAddress;
  logLevel: string;
}

/** The legacy provisioner's flags. */
export interface ControllerFlags {
  id?: string;
  master?: string;
  kubeconfig?: string;
}

export function readControllerConfig(environment: Environment, flags: ControllerFlags): ControllerConfig {
  const kubeconfig = readText(environment, "KUBECONFIG");
  const merged = {
    ...environment,
    PROVISIONER_NAME: readText(environment, "PROVISIONER_NAME") ?? flags.id,
    KUBECONFIG: kubeconfig ?? flags.kubeconfig,
  };
  const isOn = (name: string): boolean =>
    readParsed(environment, name, "true or false", (typed) => z.stringbool().safeParse(typed).data) ?? false;
  const seconds = (name: string): number | undefined =>
    readParsed(environment, name, "a whole number from 1 to 3600", parseSeconds);
  return {
    ...readServiceConfig(merged, kubeconfig ? undefined : flags.master || undefined),
    identity: readText(environment, "POD_NAME") ?? `${hostname()}-${randomBytes(4).toString("hex")}`,
    clusterName: readText(environment, "CLUSTER_NAME"),
    leaseSeconds: seconds("LEASE_SECONDS") ?? 15,
    attachmentCheckSeconds: seconds("ATTACHMENT_CHECK_SECONDS") ?? 60,
    keepSeconds: readParsed(environment, "KEEP_DELETED_FOR", KEEP_TIME, parseKeepSeconds) ?? 0,
    failover: isOn("FAILOVER"),
    storageCapacity: isOn("STORAGE_CAPACITY"),
    http: readHttpAddress(environment) ?? { port: 8080 },
    logLevel: readLogLevel(environment),
  };
}

export function readHttpAddress(environment: Environment): ListenAddress | undefined {
  return readParsed(environment, "HTTP_ADDRESS", "HOST:PORT or :PORT", parseAddress);
}

function parseSeconds(typed: string): number | undefined {
  const seconds = Number(/^(\d+)s?$/i.exec(typed)?.[1]);
  return seconds >= 1 && seconds <= 3600 ? seconds : undefined;
}

function parseAddress(typed: string): ListenAddress | undefined {
  const match = /^(?:http:\/\/)?(?:(?:\[([\da-f:]+)\]|([\w.-]*)):)?(\d{1,5})\/?$/i.exec(typed);
  if (!match || Number(match[3]) > 65_535) return undefined;
  return { host: match[1] || match[2] || undefined, port: Number(match[3]) };
}
