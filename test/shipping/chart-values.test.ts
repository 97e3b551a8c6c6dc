// The values that a platform team sets.
import { expect, test } from "vitest";
import { parse } from "yaml";
import manifest from "../../package.json" with { type: "json" };
import { readControllerConfig } from "../../src/config/controller.ts";
import { EVERY_VALUE } from "./every-value.ts";
import { containerOf, ofKind, read, renderChart } from "./tools.ts";

const one = (objects, kind) => ofKind(objects, kind)[0];
const everything = renderChart({
  ...EVERY_VALUE,
  monitoring: { serviceMonitor: true, podMonitor: true, alerts: true, dashboard: true },
});

test("the README has every value", () => {
  const paths = (values, prefix) =>
    Object.entries(values).flatMap(([key, value]) =>
      value.constructor === Object && Object.keys(value).length > 0 && !/resources|nodeSelector/.test(key)
        ? paths(value, `${prefix}${key}.`)
        : prefix + key,
    );
  const readme = read("chart/README.md");
  const spellings = (path) => [path, path.replace(/^(controller|node)\./, "POD.")];
  const isThere = (path) => spellings(path).some((spelling) => readme.includes(`\`${spelling}\``));
  expect(paths(parse(read("chart/values.yaml")), "").filter((path) => !isThere(path))).toEqual([]);
});

test("common labels reach every object and pod, and no selector", async () => {
  const objects = await everything;
  const workloads = objects.filter(({ spec }) => spec?.template);
  for (const { kind, metadata } of [...objects, ...workloads.map(({ spec }) => spec.template)]) {
    expect(metadata.labels, kind).toMatchObject({
      "cost-centre": "20261226",
      "app.kubernetes.io/name": "stowage",
      "app.kubernetes.io/instance": "stowage",
      "app.kubernetes.io/version": manifest.version,
    });
  }
  expect(workloads.map(({ spec }) => Object.keys(spec.selector.matchLabels).length)).toEqual([2, 2]);
});

test("the controller's values reach its pods", async () => {
  const deployment = one(await everything, "Deployment");
  const { controller } = EVERY_VALUE;
  expect(deployment.spec.strategy.rollingUpdate).toEqual({ maxSurge: 0, maxUnavailable: 1 });
  expect(deployment.spec.template).toMatchObject({
    metadata: { labels: { team: "storage" }, annotations: { "prometheus.io/scrape": "true" } },
    spec: {
      hostNetwork: true,
      dnsPolicy: "ClusterFirstWithHostNet",
      hostAliases: controller.hostAliases,
      volumes: controller.extraVolumes,
      affinity: { ...controller.affinity, podAntiAffinity: expect.anything() },
      topologySpreadConstraints: [
        { ...controller.topologySpreadConstraints[0], labelSelector: deployment.spec.selector },
      ],
    },
  });
  const { env, ports, volumeMounts } = containerOf(deployment);
  expect(volumeMounts).toEqual(controller.extraVolumeMounts);
  const config = readControllerConfig(Object.fromEntries(env.map(({ name, value }) => [name, value])), {});
  expect([config.http.port, ports[0].containerPort]).toEqual([9840, 9840]);
  const proxies = ["https://a.test", "http://a.test", "https://a.svc"].map(
    (url) => config.kube.proxyRule(new URL(url))?.port,
  );
  expect(proxies).toEqual(["3129", "3128", undefined]);
  expect(env).toContainEqual(controller.extraEnv[0]);
});

test("the node plugin's and the classes' values reach their objects", async () => {
  const objects = await everything;
  const { affinity, hostAliases } = EVERY_VALUE.node;
  expect(one(objects, "DaemonSet").spec.template).toMatchObject({
    metadata: { labels: { team: "nodes" }, annotations: { note: "a" } },
    spec: { affinity, hostAliases, priorityClassName: "system-cluster-critical" },
  });
  expect(one(objects, "CSIDriver").spec.seLinuxMount).toBe(true);
  const mounted = containerOf(one(objects, "DaemonSet")).volumeMounts.map(({ mountPath }) => mountPath);
  expect(mounted).toEqual(expect.arrayContaining(["/sys/fs/selinux", "/etc/selinux/config"]));
  expect(one(objects, "StorageClass").metadata).toMatchObject({
    labels: { tier: "gold" },
    annotations: { note: "b", "storageclass.kubernetes.io/is-default-class": "true" },
  });
});

test("every role goes to the service accounts that the pods run as", async () => {
  const objects = await everything;
  const names = ["platform-controller", "platform-node"];
  expect(ofKind(objects, "ServiceAccount").map(({ metadata }) => [metadata.name, metadata.annotations])).toEqual([
    [names[0], { owner: "platform" }],
    [names[1], undefined],
  ]);
  expect(["Deployment", "DaemonSet"].map((kind) => one(objects, kind).spec.template.spec.serviceAccountName)).toEqual(
    names,
  );
  for (const { metadata, subjects } of objects.filter((object) => object.subjects)) {
    expect(subjects[0].name).toBe(names[Number(metadata.name.startsWith("stowage-node"))]);
  }
});

test("accounts, roles, the budget and the Service can all be left out", async () => {
  const off = { create: false };
  const objects = await renderChart({
    serviceAccount: off,
    node: { enabled: true, serviceAccount: off },
    rbac: { ...EVERY_VALUE.rbac, ...off },
    failover: { enabled: true },
    openshift: { enabled: true },
    service: { enabled: false },
    controller: { podDisruptionBudget: { enabled: false } },
  });
  expect(objects.map(({ kind }) => kind).toSorted()).toEqual(["CSIDriver", "DaemonSet", "Deployment", "Pod"]);
});

test("the ServiceMonitor leads through the Service to the controller's port, and nothing is scraped twice", async () => {
  const objects = await everything;
  const [monitor, service, deployment] = ["ServiceMonitor", "Service", "Deployment"].map((kind) => one(objects, kind));
  expect(service.metadata.labels).toMatchObject({
    ...monitor.spec.selector.matchLabels,
    [monitor.spec.jobLabel]: "stowage",
  });
  expect(deployment.spec.template.metadata.labels).toMatchObject(service.spec.selector);
  expect(service.spec.ports).toEqual([
    { name: monitor.spec.endpoints[0].port, port: 9840, targetPort: containerOf(deployment).ports[0].name },
  ]);
  expect(ofKind(objects, "PodMonitor").map(({ metadata }) => metadata.name)).toEqual(["stowage-node"]);
});

test("the NetworkPolicy takes its peers and rules, and without any it cuts nothing off that is needed", async () => {
  const { ingressFrom, egress } = EVERY_VALUE.networkPolicy;
  const ports = [{ port: "http", protocol: "TCP" }];
  expect(one(await everything, "NetworkPolicy").spec).toMatchObject({
    ingress: [{ ports, from: ingressFrom }],
    egress,
  });
  const { spec } = one(await renderChart({ networkPolicy: { enabled: true } }), "NetworkPolicy");
  expect([spec.ingress, spec.egress]).toEqual([[{ ports }], [{}]]);
});

test.each([
  [{ tag: 20261226 }, [], "stowage:20261226"],
  [{}, ["--set", "image.tag=20261226"], "stowage:20261226"],
  [{ tag: "a", digest: `sha256:${"0".repeat(64)}` }, [], `stowage@sha256:${"0".repeat(64)}`],
])("image %j %j is %s", async (image, flags, expected) => {
  expect(containerOf(one(await renderChart({ image }, "a", ...flags), "Deployment")).image).toBe(expected);
});

test("on OpenShift, the plugin's account alone gets an SCC, which allows what its pod asks for", async () => {
  const objects = await renderChart(EVERY_VALUE, "a", "--api-versions=security.openshift.io/v1");
  const constraints = one(objects, "SecurityContextConstraints");
  const pod = one(objects, "DaemonSet").spec.template.spec;
  expect(constraints).toMatchObject({
    users: [`system:serviceaccount:a:${pod.serviceAccountName}`],
    allowHostNetwork: pod.hostNetwork,
    allowHostPID: pod.hostPID,
    allowPrivilegedContainer: pod.containers[0].securityContext.privileged,
    readOnlyRootFilesystem: pod.containers[0].securityContext.readOnlyRootFilesystem,
    volumes: expect.arrayContaining(pod.volumes.flatMap(Object.keys).filter((key) => key !== "name")),
  });
  expect(ofKind(await everything, "SecurityContextConstraints")).toEqual([]);
});

test("the budget is one that Kubernetes 1.20 takes", async () => {
  const budget = one(await renderChart({}, "a", "--kube-version=1.20.15"), "PodDisruptionBudget");
  expect([budget.apiVersion, Object.keys(budget.spec)]).toEqual(["policy/v1beta1", ["selector", "maxUnavailable"]]);
});
