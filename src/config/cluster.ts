import { readParsed, readText, type Environment } from "./environment.ts";
import { readNames, type Names } from "./names.ts";
import { readOptionalProxyRule, readProxyRule, type ProxyRule } from "../base/proxy.ts";

/** Which deployment is meant, and in which cluster. The controller and the operator's tools share it. */
export interface ClusterConfig {
  names: Names;
  /** Absent when it is to come from the service account or the context. */
  namespace?: string;
  kube: { kubeconfig?: string; master?: string; inCluster: boolean; proxyRule?: ProxyRule };
}

/** For a tool, which goes through the same proxy as kubectl. */
export function readClusterConfig(environment: Environment, master?: string): ClusterConfig {
  return {
    names: readNames(environment),
    namespace: readParsed(environment, "POD_NAMESPACE", "the name of a namespace", (typed) =>
      /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/i.test(typed) ? typed.toLowerCase() : undefined,
    ),
    kube: {
      kubeconfig: readText(environment, "KUBECONFIG"),
      master,
      inCluster: readText(environment, "KUBERNETES_SERVICE_HOST") !== undefined,
      proxyRule: readProxyRule(environment),
    },
  };
}

/** For the controller and the node plugin, which use a proxy only when told to. */
export function readServiceConfig(environment: Environment, master?: string): ClusterConfig {
  const config = readClusterConfig(environment, master);
  return { ...config, kube: { ...config.kube, proxyRule: readOptionalProxyRule(environment) } };
}
