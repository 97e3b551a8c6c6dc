import { homedir } from "node:os";
import { join } from "node:path";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import { invalid } from "../base/failure.ts";
import type { ProxyRule } from "../base/proxy.ts";
import { KubeconfigFiles, SET_KUBECONFIG, type Entry } from "./kubeconfig-file.ts";
import { KubeconfigLogin } from "./kubeconfig-login.ts";

export interface KubeLocation {
  /** A list of files, as in KUBECONFIG. */
  kubeconfig?: string;
  /** Replaces the cluster's address. */
  master?: string;
  /** Replaces the current context. */
  context?: string;
  inCluster: boolean;
  /** For a kubeconfig with no `proxy-url`. A pod reaches its own API server directly. */
  proxyRule?: ProxyRule;
}

export function loadKubeConfig({ kubeconfig, master, context, inCluster, proxyRule }: KubeLocation): KubeConfig {
  if (kubeconfig === undefined && inCluster && context === undefined) return loadServiceAccount(master);
  const files = new KubeconfigFiles(kubeconfig ?? join(homedir(), ".kube", "config"));
  const contextName = context ?? files.currentContext;
  const chosen = contextName === undefined ? undefined : files.require("context", contextName).fields;
  if (!chosen?.cluster) throw invalid("KUBECONFIG has no current context that names a cluster", SET_KUBECONFIG);

  const cluster = files.require("cluster", chosen.cluster);
  const user = chosen.user ? files.require("user", chosen.user) : { ...cluster, fields: {} };
  const server = master
    ? checkedServer(master, "-master")
    : checkedServer(cluster.fields.server ?? "", `field server of ${cluster.place}`);
  const proxy = checkedProxy(cluster) ?? proxyRule?.(new URL(server))?.href;
  const fields = { ...cluster.fields, server, "proxy-url": proxy };
  return new KubeconfigLogin({ ...cluster, fields }, user, chosen.namespace);
}

function loadServiceAccount(master: string | undefined): KubeConfig {
  const config = new KubeConfig();
  config.loadFromCluster();
  config.clusters = config.clusters.map((cluster) => {
    const server = checkedServer(master ?? cluster.server, master ? "-master" : "KUBERNETES_SERVICE_HOST");
    return { ...cluster, server, skipTLSVerify: server.startsWith("http:") };
  });
  return config;
}

function checkedServer(server: string, place: string): string {
  if (/^https?:\/\//i.test(server) && URL.canParse(server)) return new URL(server).href.replace(/\/+$/, "");
  throw invalid(`the API server's address in ${place} is not a URL`, "Write it as https://HOST:PORT.");
}

function checkedProxy({ place, fields: { "proxy-url": proxy } }: Entry<"cluster">): string | undefined {
  if (!proxy || (/^(https?|socks5h?):\/\//.test(proxy) && URL.canParse(proxy))) return proxy || undefined;
  throw invalid(
    `field proxy-url of ${place} is not a proxy's address`,
    "Start it with http://, https:// or socks5://.",
  );
}

/** The service account's namespace, or the context's. */
export function namespaceOf(config: KubeConfig): string {
  return config.getContextObject(config.currentContext)?.namespace?.trim() || "default";
}
