import { readdirSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, inject, onTestFinished, test } from "vitest";
import { admitPod, createNamespace, runDeployment } from "../shipping/installed.ts";
import { editedManifests, kubectl, newFile, ofKind, parseObjects, read } from "../shipping/tools.ts";
import { BACK_ENDS, LIGHT_BACK_ENDS } from "../support/back-ends.ts";
import { ROOT } from "../support/build.ts";
import { kubeApi } from "../support/kube-api.ts";
import { closeServer, unique } from "../support/rig.ts";
import { until } from "../support/wait.ts";

const cluster = inject("cluster");
const api = kubeApi(cluster.access);
afterAll(() => api.close());

const ENFORCE = "pod-security.kubernetes.io/enforce";
const restrict = (namespace) =>
  api.patch("Namespace", namespace, { metadata: { labels: { [ENFORCE]: "restricted" } } });
const apply = (...args) => kubectl(["apply", "--warnings-as-errors", ...args], cluster);

test("kubectl apply -k manifests installs the controller, and the examples apply after it", async () => {
  await apply("-k", join(ROOT, "manifests"));
  expect((await api.get("Deployment", "stowage/stowage")).spec.replicas).toBe(2);
  expect(await api.list("DaemonSet", "stowage")).toEqual([]);

  // A dry run, since other tests on this cluster serve the default name.
  const accepted = await apply("--dry-run=server", "-f", join(ROOT, "manifests/examples"));
  const examples = readdirSync(join(ROOT, "manifests/examples")).filter((file) => file.endsWith(".yaml"));
  expect(accepted.match(/^storageclass/gm)).toHaveLength(examples.length);
});

test("the controller passes restricted Pod Security; the node plugin lifts it", async () => {
  const namespace = unique("storage");
  await apply("-k", editedManifests({ namespace, name: `example.org/${namespace}`, components: ["node"] }));
  const [controller, node] = [await api.list("Deployment", namespace), await api.list("DaemonSet", namespace)].flat();
  expect((await api.get("Namespace", namespace)).metadata.labels[ENFORCE]).toBe("privileged");
  await until("the node plugin's pod to be admitted", () => admitPod(api, node));

  await restrict(namespace);
  await until("the label to take effect", () =>
    admitPod(api, node).then(
      () => false,
      ({ message }) => message.includes("violates PodSecurity"),
    ),
  );
  await expect(admitPod(api, controller)).resolves.toMatchObject({ kind: "Pod" });
});

test("only the optional role lets the controller delete a Secret in a tenant's namespace", async () => {
  const namespace = unique("storage");
  const mayDelete = async () => {
    const resourceAttributes = { verb: "delete", resource: "secrets", namespace: "default" };
    const spec = { user: `system:serviceaccount:${namespace}:stowage`, resourceAttributes };
    return (await api.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", { spec })).status.allowed;
  };
  await apply("-k", editedManifests({ namespace }));
  expect(await mayDelete()).toBe(false);
  await apply("-k", editedManifests({ namespace, components: ["legacy-chap-secrets"] }));
  await until("the role to take effect", mayDelete);
});

test("the two-namespace example binds its claim, from the right Heketi", async () => {
  // Every name gets a suffix, since other tests on this cluster use the example's own.
  const suffix = unique("");
  const built = await kubectl(["kustomize", join(ROOT, "manifests/examples/two-namespaces")]);
  const objects = parseObjects(
    built.replace(/(infra|app)-storage|openshift-infra|glusterfs-\w+-block/g, `$&${suffix}`),
  );
  const [infra, app, tenant] = ["infra-storage", "app-storage", "openshift-infra"].map((name) => name + suffix);
  const heketis = {};
  for (const { parameters } of ofKind(objects, "StorageClass")) {
    const heketi = await BACK_ENDS["heketi-block"].start({ key: "replace-with-the-admin-key" });
    onTestFinished(() => heketi.stop());
    heketis[parameters.restsecretnamespace] = heketi;
    parameters.resturl = heketi.url;
  }
  await Promise.all([infra, app, tenant].map((name) => createNamespace(api, name)));
  // Unlike apply, create refuses a name that is taken.
  await kubectl(["create", "-f", newFile({ apiVersion: "v1", kind: "List", items: objects })], cluster);

  for (const namespace of [app, infra]) {
    const controller = await runDeployment(cluster, api, namespace);
    onTestFinished(() => controller.kill());
    await until("the probes to pass", controller.probesPass);
  }
  const claim = () => api.get("PersistentVolumeClaim", `${tenant}/metrics-cassandra-1`);
  await until("the claim to bind", async () => (await claim()).status.phase === "Bound");
  expect([infra, app].map((namespace) => heketis[namespace].volumes().length)).toEqual([1, 0]);
});

test.each(LIGHT_BACK_ENDS)("the %s example binds once its address and key are filled in", async (backend) => {
  const namespace = unique("storage");
  const name = `example.org/${namespace}`;
  const sim = await BACK_ENDS[backend].start();
  onTestFinished(() => closeServer(sim));
  await apply("-k", editedManifests({ namespace, name }));
  const example = read(`manifests/examples/${backend}.yaml`)
    .replaceAll("gluster.org/glusterblock", name)
    .replace(/(?<=namespace: )(stowage|default)$/gim, namespace)
    .replace(/(?<=resturl: ).*/, sim.url)
    .replace(/(?<=storageDomainName: ).*/, "nfs");
  const [secret, storageClass, claim] = parseObjects(example);
  const credentials = BACK_ENDS[backend].credentials(sim);
  expect(Object.keys(credentials)).toEqual(expect.arrayContaining(Object.keys(secret.stringData)));
  expect(claim.spec.storageClassName).toBe(storageClass.metadata.name);
  secret.stringData = credentials;
  claim.spec.storageClassName = storageClass.metadata.name = namespace;
  await Promise.all([secret, storageClass, claim].map(api.create));

  const controller = await runDeployment(cluster, api, namespace);
  onTestFinished(() => controller.kill());
  const phase = async () => (await api.list("PersistentVolumeClaim", namespace))[0].status.phase;
  await until("the claim to bind", async () => (await phase()) === "Bound");
  expect(sim.volumes()).toHaveLength(1);
});
