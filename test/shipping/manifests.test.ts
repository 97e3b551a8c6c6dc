import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import manifest from "../../package.json" with { type: "json" };
import { parseClass } from "../../src/backends/class-config.ts";
import { createBackendTypes } from "../../src/backends/table.ts";
import { readControllerConfig } from "../../src/config/controller.ts";
import { DEFAULT_PROVISIONER_NAME, readNames } from "../../src/config/names.ts";
import { readNodeConfig } from "../../src/config/node.ts";
import { optionalPermissions, requiredPermissions } from "../../src/controllers/table.ts";
import { ROOT } from "../support/build.ts";
import {
  CHART,
  containerOf,
  editedManifests,
  helm,
  kustomize,
  ofKind,
  parseObjects,
  read,
  renderChart,
} from "./tools.ts";

const byIdentity = (objects) =>
  Object.fromEntries(objects.map((object) => [`${object.kind} ${object.metadata.name}`, object]));
/** Without what only the chart adds: its labels, the budget, the Service and the pod of helm test. */
function asManifests(objects) {
  const kept = structuredClone(objects.filter(({ kind }) => !/^(PodDisruptionBudget|Service|Pod)$/.test(kind)));
  for (const { metadata, spec } of kept) {
    if (!spec?.template) delete metadata.labels;
    for (const { labels } of spec?.template ? [metadata, spec.template.metadata] : []) {
      for (const key of ["instance", "version", "managed-by"]) delete labels[`app.kubernetes.io/${key}`];
    }
  }
  return byIdentity(kept);
}
const variablesOf = (workload) => Object.fromEntries(containerOf(workload).env.map(({ name, value }) => [name, value]));
const shipped = kustomize(join(ROOT, "manifests"));

describe("manifests", () => {
  test("the rules are exactly the permissions that the controller needs", async () => {
    const granted = (await shipped).flatMap(({ metadata: { namespace }, rules = [] }) =>
      rules.flatMap(({ apiGroups, resources, verbs, resourceNames = [undefined] }) =>
        apiGroups.flatMap((group) =>
          resources.flatMap((path) =>
            verbs.flatMap((verb) => resourceNames.map((name) => [verb, group, path, namespace, name].join())),
          ),
        ),
      ),
    );
    const needed = [...requiredPermissions("stowage"), ...optionalPermissions()].map(
      ({ verb, resource, subresource, namespace, name }) =>
        [verb, resource.group, resource.plural + (subresource ? `/${subresource}` : ""), namespace, name].join(),
    );
    expect(granted.toSorted()).toEqual(needed.toSorted());
  });

  test("the default name, the port and the version are the package's", async () => {
    const [deployment] = ofKind(await shipped, "Deployment");
    expect(variablesOf(deployment).PROVISIONER_NAME).toBe(DEFAULT_PROVISIONER_NAME);
    expect(containerOf(deployment)).toMatchObject({
      image: `stowage:${manifest.version}`,
      ports: [{ containerPort: readControllerConfig({}, {}).http.port }],
      securityContext: { readOnlyRootFilesystem: true },
    });
    expect(parse(read("chart/Chart.yaml"))).toMatchObject({ version: manifest.version, appVersion: manifest.version });
  });

  test.each(createBackendTypes({}).map(({ name }) => name))("the %s example selects that back end", (backend) => {
    const [secret, { provisioner, parameters }, claim] = parseObjects(read(`manifests/examples/${backend}.yaml`));
    const { backendType, endpoint } = parseClass(createBackendTypes({}), parameters, "stowage");
    expect(backendType.name).toBe(backend);
    expect(endpoint.secret).toEqual(secret.metadata);
    expect([secret.type, provisioner]).toEqual([DEFAULT_PROVISIONER_NAME, DEFAULT_PROVISIONER_NAME]);
    expect(backendType.accessModes.Filesystem).toEqual(expect.arrayContaining(claim.spec.accessModes));
  });

  test("the manual's way to set CSI_DRIVER_NAME reaches the controller, the nodes and the CSIDriver", async () => {
    const [, snippet] = /```yaml\n(# driver-name\.yaml\n[^`]+)```/.exec(read("docs/install.md"));
    const folder = editedManifests({
      name: "example.org/under_score",
      components: ["node"],
      append: "  - driver-name.yaml\n",
    });
    writeFileSync(join(folder, "driver-name.yaml"), snippet);
    const objects = await kustomize(folder);
    const backendTypes = ["Deployment", "DaemonSet"].map(
      (kind) => readNames(variablesOf(ofKind(objects, kind)[0])).csiDriver,
    );
    expect([...backendTypes, ofKind(objects, "CSIDriver")[0].metadata.name]).toEqual(
      Array(3).fill("block.example.org"),
    );
  });
});

describe("chart", () => {
  test("passes helm lint", async () => {
    expect(await helm(["lint", "--strict", CHART])).toContain("0 chart(s) failed");
  });

  test("by default, it is the same as manifests/", async () => {
    const objects = (await shipped).filter(({ kind }) => kind !== "Namespace");
    expect(asManifests(await renderChart({}))).toEqual(byIdentity(objects));
  });

  test.each(["gluster.org/glusterblock-app-storage", "csi.ovirt.org", "ovirt-volume-provisioner", "a.b.c/D.e"])(
    "with every optional part and the name %s, it is the same as manifests/, and names the driver as the code does",
    async (name) => {
      const on = { enabled: true };
      const values = {
        provisionerName: name,
        node: { ...on, preventPodSchedulingIfMissing: true },
        failover: on,
        storageCapacity: on,
        rbac: { deleteLegacyChapSecrets: true },
      };
      const [fromChart, fromKustomize] = await Promise.all([
        renderChart(values, "other", "--kube-version=1.37.0"),
        kustomize(
          editedManifests({
            namespace: "other",
            name,
            components: ["node", "legacy-chap-secrets", "failover", "storage-capacity", "full-nodes", "require-plugin"],
          }),
        ),
      ]);
      expect(asManifests(fromChart)).toEqual(byIdentity(fromKustomize.filter(({ kind }) => kind !== "Namespace")));
      expect(ofKind(fromChart, "CSIDriver")[0].metadata.name).toBe(readNames({ PROVISIONER_NAME: name }).csiDriver);
    },
  );

  test.each([
    [" example.org/block/\n", ""],
    ["example.org/under_score", ""],
    ["example.org/under_score", "block.example.org"],
    [`example.org/${"x".repeat(51)}`, ""],
    [`example.org/${"x".repeat(52)}`, ""],
    ["example.org/two..dots", ""],
  ])("it derives or refuses a driver name for %j and %j as the code does", async (provisionerName, csiDriverName) => {
    const { csiDriver } = readNames({ PROVISIONER_NAME: provisionerName, CSI_DRIVER_NAME: csiDriverName });
    const outcome = await renderChart({ provisionerName, csiDriverName, node: { enabled: true } }).then(
      (objects) => ofKind(objects, "CSIDriver")[0].metadata.name,
      ({ message }) => /set csiDriverName/.exec(message)?.[0] ?? message,
    );
    expect(outcome).toBe(csiDriver ?? "set csiDriverName");
  });

  test("only fail-over lets the controller change Nodes", async () => {
    const outcome = async (enabled) => {
      const objects = await renderChart({ failover: { enabled }, node: { enabled: true } });
      const rules = objects.flatMap((object) => object.rules ?? []);
      const verbs = rules.filter(({ resources }) => resources.includes("nodes")).flatMap((rule) => rule.verbs);
      return [variablesOf(ofKind(objects, "Deployment")[0]).FAILOVER, verbs.includes("patch")];
    };
    expect([await outcome(false), await outcome(true)]).toEqual([
      [undefined, false],
      ["true", true],
    ]);
  });

  const resturl = "http://heketi";
  // Where the chart cannot grant the plugin its rights, only a class that cannot do without it turns it on.
  const ownRbac = { rbac: { create: false } };
  const withClass = (parameters, others) => ({
    classes: { iscsi: { parameters: { resturl } }, one: { parameters } },
    ...others,
  });
  test.each([
    [false, {}],
    [true, withClass({ resturl })],
    [false, withClass({ resturl }, { provisionerName: "example.org/my_storage" })],
    [false, withClass({ RestURL: resturl, hacount: 2 }, ownRbac)],
    [false, withClass({ Backend: " 'Heketi-Block'\n", resturl }, ownRbac)],
    [true, withClass({ backend: "heketi-file", resturl }, ownRbac)],
    [true, withClass({ resturl }, { provisionerName: "gluster.org/glusterfile", ...ownRbac })],
    [true, withClass({ storageDomainName: "data" }, ownRbac)],
    [true, withClass({ backend: "cinder" }, ownRbac)],
    [true, withClass({ datastore: "one" }, ownRbac)],
    [true, { provisionerName: "csi.vsphere.vmware.com" }],
    [false, withClass({ backend: "cinder" }, { node: { enabled: false } })],
  ])("the node plugin's presence is %s with %j", async (isPresent, values) => {
    const objects = await renderChart(values);
    expect(["DaemonSet", "CSIDriver"].map((kind) => ofKind(objects, kind).length > 0)).toEqual([isPresent, isPresent]);
  });

  test.each([
    ["cinder.csi.openstack.org", "kubernetes.io/cinder"],
    ["csi.vsphere.vmware.com", "kubernetes.io/vsphere-volume"],
  ])("under the name %s it is that driver, with classes of its own and of %s", async (name, inTree) => {
    const allowedTopologies = [{ matchLabelExpressions: [{ key: "zone", values: ["a"] }] }];
    const classes = { csi: { allowedTopologies }, old: { provisioner: inTree } };
    const objects = await renderChart({ provisionerName: name, classes, node: { maxVolumes: 59 } });
    expect(ofKind(objects, "CSIDriver")[0].metadata.name).toBe(name);
    expect(ofKind(objects, "StorageClass")).toMatchObject([
      { provisioner: name, allowedTopologies },
      { provisioner: inTree },
    ]);
    expect(readNodeConfig(variablesOf(ofKind(objects, "DaemonSet")[0]))).toMatchObject({
      driverName: name,
      maxVolumes: 59,
    });
  });

  test("where a new pod cannot start beside the old one, no pod is replaced unasked", async () => {
    const [plugin] = ofKind(await renderChart({ node: { enabled: true } }, "a", "--kube-version=1.21.14"), "DaemonSet");
    expect(plugin.spec.updateStrategy).toEqual({ type: "OnDelete" });
  });

  test.each([
    ["1.34.3", []],
    ["1.35.0", ["nodeAllocatableUpdatePeriodSeconds"]],
  ])("on Kubernetes %s, the CSIDriver has only the newer fields %j", async (version, fields) => {
    const node = { enabled: true, preventPodSchedulingIfMissing: true };
    const [{ spec }] = ofKind(await renderChart({ node }, "a", `--kube-version=${version}`), "CSIDriver");
    const [old] = parseObjects(read("manifests/node/csidriver.yaml"));
    expect(Object.keys(spec).filter((field) => !(field in old.spec))).toEqual(fields);
  });

  test("values that were reused from a chart without the newer ones give the defaults", async () => {
    const node = { enabled: true, metricsPort: null, maxVolumes: null, extraEnv: null, extraVolumes: null };
    const unset = (...keys) => Object.fromEntries(keys.map((key) => [key, null]));
    const old = {
      ...unset(
        "failover",
        "storageCapacity",
        "commonLabels",
        "serviceAccount",
        "proxy",
        "service",
        "networkPolicy",
        "openshift",
      ),
      image: unset("digest"),
      controller: unset("affinity", "podLabels", "metricsPort", "podDisruptionBudget", "extraEnv"),
      node: {
        ...node,
        ...unset("priorityClassName", "serviceAccount", "podLabels", "seLinuxMount", "preventPodSchedulingIfMissing"),
      },
      rbac: unset("create"),
      monitoring: { podMonitor: true, serviceMonitor: null },
    };
    expect(await renderChart(old)).toEqual(
      await renderChart({ node: { enabled: true }, monitoring: { podMonitor: true } }),
    );
  });

  test("another kubelet folder is mounted at its own path, and the plugin registers there", async () => {
    const root = "/var/snap/kubelet";
    const [plugin] = ofKind(await renderChart({ node: { enabled: true, kubeletRoot: `${root}/` } }), "DaemonSet");
    expect(readNodeConfig(variablesOf(plugin)).registrationSocket).toContain(`${root}/plugins_registry/`);
    expect(containerOf(plugin).volumeMounts[0].mountPath).toBe(root);
    expect(plugin.spec.template.spec.volumes[0].hostPath.path).toBe(root);
  });

  test("image, placement and class values reach their objects", async () => {
    const tolerations = [{ key: "storage", operator: "Exists" }];
    const terms = { reclaimPolicy: "Retain", allowVolumeExpansion: false, mountOptions: ["noatime"] };
    const objects = await renderChart({
      image: { repository: "team/stowage", tag: "7", pullSecrets: ["pull"] },
      controller: { replicas: 3, tolerations, priorityClassName: "high", podAnnotations: { team: "storage" } },
      classes: {
        fast: { ...terms, default: true, parameters: { thinProvisioning: false, storageDomainName: "a: b" } },
      },
    });
    expect(ofKind(objects, "Deployment")[0].spec).toMatchObject({
      replicas: 3,
      template: {
        metadata: { annotations: { team: "storage" } },
        spec: {
          tolerations,
          priorityClassName: "high",
          imagePullSecrets: [{ name: "pull" }],
          containers: [{ image: "team/stowage:7" }],
        },
      },
    });
    expect(ofKind(objects, "StorageClass")[0]).toMatchObject({
      ...terms,
      metadata: { annotations: { "storageclass.kubernetes.io/is-default-class": "true" } },
      parameters: { thinProvisioning: "false", storageDomainName: "a: b" },
    });
  });

  test.each([
    [{ provisonerName: "example.org/block" }, /provisonerName/],
    [{ provisionerName: "two words" }, /provisionerName/],
    [{ provisionerName: "Kubernetes.io/glusterfs" }, /outside kubernetes\.io/],
    [{ controller: { leaseSeconds: 3601 } }, /leaseSeconds/],
    [{ classes: { fast: { resturl: "http://heketi" } } }, /resturl/],
    [
      { classes: { old: { provisioner: "kubernetes.io/cinder" } } },
      /to cinder\.csi\.openstack\.org: set provisionerName/,
    ],
    // 1.10 would become 1.1.
    [{ image: { tag: 1.1 } }, /tag/],
    [{ image: { digest: "latest" } }, /digest/],
    // An empty list of names would grant every Secret of that namespace.
    [{ rbac: { credentials: { vault: [] } } }, /vault/],
  ])("it refuses %j", async (values, cause) => {
    await expect(renderChart(values)).rejects.toThrow(cause);
  });
});

test.each([
  [[{ datastore: "shared" }], "auto"],
  [[{ backend: "Cinder" }], "auto"],
  [[{ backend: "cinder" }, { backend: "heketi-file", resturl: "http://heketi" }], undefined],
  [[{ storageDomainName: "data" }], undefined],
])("the chart's attach limit for classes %j is %s", async (all, limit) => {
  const classes = Object.fromEntries(all.map((parameters, index) => [`class-${index}`, { parameters }]));
  expect(variablesOf(ofKind(await renderChart({ classes }), "DaemonSet")[0]).MAX_VOLUMES).toBe(limit);
});
