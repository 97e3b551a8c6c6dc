// The test control plane has no kubelet, so this plays its part for a Deployment that was really installed.
import { join } from "node:path";
import { writeKubeconfig } from "../support/control-plane.ts";
import { serviceAccountToken } from "../support/rbac.ts";
import { unique } from "../support/rig.ts";
import { startController } from "../support/process.ts";
import { containerOf, newFolder } from "./tools.ts";

/** Runs the built controller with the service account, arguments and variables of a namespace's Deployment. */
export async function runDeployment(cluster, api, namespace) {
  const deployment = await api.get("Deployment", `${namespace}/stowage`);
  const { env, args, livenessProbe, readinessProbe } = containerOf(deployment);
  const fields = { "metadata.name": unique("stowage"), "metadata.namespace": namespace };
  const variables = env.map(({ name, value, valueFrom }) => [name, value ?? fields[valueFrom.fieldRef.fieldPath]]);
  const token = await serviceAccountToken(api, namespace, deployment.spec.template.spec.serviceAccountName);
  const KUBECONFIG = writeKubeconfig(join(newFolder(), "kubeconfig"), { ...cluster.access, token });
  const controller = startController({ ...Object.fromEntries(variables), KUBECONFIG }, { args });
  const passes = async ({ httpGet }) => (await controller.http(httpGet.path)).status === 200;
  return { ...controller, probesPass: async () => (await passes(livenessProbe)) && passes(readinessProbe) };
}

/** Asks the API server whether it would admit a workload's pod, and creates nothing. */
export function admitPod(api, { metadata: { namespace }, spec: { template } }) {
  const pod = { apiVersion: "v1", kind: "Pod", metadata: { name: "trial" }, spec: template.spec };
  return api.request("POST", `/api/v1/namespaces/${namespace}/pods?dryRun=All`, pod);
}

export const createNamespace = (api, name, labels) =>
  api.create({ apiVersion: "v1", kind: "Namespace", metadata: { name, labels } });
