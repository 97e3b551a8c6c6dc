import { statSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import { invalid, messageOf } from "../base/failure.ts";

export interface KubeLocation {
  /** A list of files, as in KUBECONFIG. */
  kubeconfig?: string;
  /** Replaces the cluster's address. */
  master?: string;
  /** Replaces the current context. */
  context?: string;
  inCluster: boolean;
}

const FIX = "Set KUBECONFIG to a kubeconfig file with a current context, or run Stowage in a pod.";

export function loadKubeConfig({ kubeconfig, master, context, inCluster }: KubeLocation): KubeConfig {
  const config = new KubeConfig();
  if (kubeconfig === undefined && inCluster) config.loadFromCluster();
  else mergeFiles(config, kubeconfig ?? join(homedir(), ".kube", "config"));
  if (context !== undefined) selectContext(config, context);

  const cluster = config.getCurrentCluster();
  if (!cluster) throw invalid("KUBECONFIG has no current context that names a cluster", FIX);
  const server = (master ?? cluster.server).replace(/\/+$/, "");
  if (!/^https?:\/\//i.test(server) || !URL.canParse(server)) {
    throw invalid(`the API server's address in ${master ? "-master" : "KUBECONFIG"} is not a URL`, FIX);
  }
  // The client takes a plain-HTTP address, such as that of `kubectl proxy`, only with skipTLSVerify.
  config.clusters = [{ ...cluster, server, skipTLSVerify: cluster.skipTLSVerify || /^http:/i.test(server) }];
  return config;
}

function selectContext(config: KubeConfig, context: string): void {
  if (!config.getContextObject(context)) {
    const known = config.contexts.map(({ name }) => name).join(", ");
    throw invalid(`KUBECONFIG has no context "${context}"`, `Use one of its own: ${known}.`);
  }
  config.currentContext = context;
}

/** As kubectl does it: missing and empty files are passed over, and the first to define a name wins. */
function mergeFiles(config: KubeConfig, list: string): void {
  const parts = list.split(delimiter).filter(hasContent).map(loadFile);
  if (parts.length === 0) throw invalid(`KUBECONFIG names only files that are missing or empty (${list})`, FIX);
  config.clusters = parts.flatMap((part) => part.clusters);
  config.users = parts.flatMap((part) => part.users);
  config.contexts = parts.flatMap((part) => part.contexts);
  config.currentContext = parts.find((part) => part.currentContext)?.currentContext ?? "";
}

function hasContent(file: string): boolean {
  const stats = statSync(file, { throwIfNoEntry: false });
  return stats !== undefined && (stats.size > 0 || stats.isFIFO());
}

function loadFile(file: string): KubeConfig {
  const part = new KubeConfig();
  try {
    part.loadFromFile(file);
  } catch (error) {
    // The lines after the first quote the file, and so its tokens.
    throw invalid(`KUBECONFIG file ${file} cannot be read: ${messageOf(error).split("\n")[0]}`, FIX);
  }
  return part;
}

/** The service account's namespace, or the context's. */
export function namespaceOf(config: KubeConfig): string {
  return config.getContextObject(config.currentContext)?.namespace?.trim() || "default";
}
