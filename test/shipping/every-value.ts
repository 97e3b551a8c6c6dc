const hostAliases = [{ ip: "192.0.2.1", hostnames: ["engine.test"] }];
const nodeSelectorTerms = [{ matchExpressions: [{ key: "storage", operator: "Exists" }] }];
const affinity = { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } };

/** Chart values that turn on every part that needs no CRD. */
export const EVERY_VALUE = {
  commonLabels: { "cost-centre": 20261226, "app.kubernetes.io/name": "other" },
  controller: {
    affinity,
    hostAliases,
    hostNetwork: true,
    metricsPort: 9840,
    topologySpreadConstraints: [{ maxSkew: 1, topologyKey: "zone", whenUnsatisfiable: "ScheduleAnyway" }],
    podLabels: { team: "storage" },
    podAnnotations: { "prometheus.io/scrape": true },
    extraEnv: [{ name: "TZ", value: "UTC" }],
    extraVolumes: [{ name: "extra", emptyDir: {} }],
    extraVolumeMounts: [{ name: "extra", mountPath: "/extra" }],
    podDisruptionBudget: { maxUnavailable: "50%" },
  },
  serviceAccount: { name: "platform-controller", annotations: { owner: "platform" } },
  node: {
    enabled: true,
    affinity,
    hostAliases,
    podLabels: { team: "nodes" },
    podAnnotations: { note: "a" },
    priorityClassName: "system-cluster-critical",
    seLinuxMount: true,
    preventPodSchedulingIfMissing: true,
    serviceAccount: { name: "platform-node" },
  },
  proxy: { httpProxy: "http://proxy.test:3128", httpsProxy: "http://proxy.test:3129", noProxy: ".svc" },
  service: { annotations: { note: "c" } },
  networkPolicy: {
    enabled: true,
    ingressFrom: [{ namespaceSelector: { matchLabels: { role: "monitoring" } } }],
    egress: [{ ports: [{ port: 443, protocol: "TCP" }] }],
  },
  keepDeletedFor: "72h",
  failover: { enabled: true },
  storageCapacity: { enabled: true },
  rbac: { credentials: { default: ["key"] }, deleteLegacyChapSecrets: true },
  classes: {
    gold: { default: true, labels: { tier: "gold" }, annotations: { note: "b" }, parameters: { backend: "cinder" } },
  },
};
