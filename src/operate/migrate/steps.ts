// The steps of a takeover, in the order in which no pod loses its volume and two drivers never run at once.
import type { BackendType } from "../../backends/backend-type.ts";
import type { Review } from "../../backends/replaced-driver.ts";
import { groupBy } from "../../base/collections.ts";
import { retypedSecret } from "../../cluster/credentials.ts";
import { note, type Entry } from "../../cluster/findings.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { tolerate } from "../../kube/errors.ts";
import { keyOf } from "../../kube/objects.ts";
import { CSI_DRIVERS, NAMESPACES, WEBHOOKS, type Resource } from "../../kube/resources.ts";
import { deleteWebhookCommand } from "../webhooks.ts";
import { kubeletRootOf, type Workload } from "./installed.ts";
import type { PlannedSecret } from "./secrets.ts";

export interface Takeover {
  type: BackendType;
  workloads: readonly Workload[];
  secrets: readonly PlannedSecret[];
  values: Review["values"];
}

/** What a step is for, and its command. */
export type Step = readonly [purpose: string, command: string];

const DEFAULT_KUBELET_ROOT = "/var/lib/kubelet";
const SAVED_CLASSES = "saved-classes.yaml";

export function numbered(steps: readonly Step[]): Entry[] {
  return steps.map(([purpose, command], index) => ({
    group: "Steps",
    subject: String(index + 1),
    code: "step",
    ...note(purpose, command),
    facts: { command },
  }));
}

export async function takeoverSteps(view: ClusterView, takeover: Takeover): Promise<Entry[]> {
  const { names, namespace, lease } = view;
  const flags = `-n ${namespace} --provisioner ${names.provisioner}`;
  const copies = copySteps(view, takeover);
  const steps: Step[] = [...(await namespaceSteps(view, takeover)), ...copies];
  if (copies.length > 0)
    steps.push(["Check again. With the Secret, the back end is asked too", `stowage migrate ${flags}`]);
  steps.push(...(await removalSteps(view, takeover)));
  if (!lease)
    steps.push(["Install Stowage, from an image that you have pushed beforehand", installCommand(view, takeover)]);
  return numbered([...steps, ["Check the result", `stowage doctor ${flags}`]]);
}

async function namespaceSteps({ client, namespace }: ClusterView, { type }: Takeover): Promise<Step[]> {
  if (await client.get({ resource: NAMESPACES, name: namespace }).catch(tolerate(403))) return [];
  const create = `kubectl create namespace ${namespace}`;
  const label = `kubectl label namespace ${namespace} pod-security.kubernetes.io/enforce=privileged`;
  return [["Create the storage namespace", type.access.needsNodePlugin ? `${create} && ${label}` : create]];
}

function copySteps({ names }: ClusterView, { secrets }: Takeover): Step[] {
  const distinct = new Map(secrets.map((secret) => [keyOf(secret.wanted), secret]));
  return [...distinct.values()].flatMap(({ wanted, source }): Step[] => {
    if (!source) return [];
    const copy = retypedSecret(source, names.provisioner, { ...wanted, labels: null, ownerReferences: null });
    const verb = keyOf(source) === keyOf(wanted) ? "replace --force" : "create";
    return [["Copy the Secret, with the type that Stowage requires", `${copy} | kubectl ${verb} -f -`]];
  });
}

async function removalSteps(view: ClusterView, { type, workloads }: Takeover): Promise<Step[]> {
  const { client, replacedDriver, lease } = view;
  const exists = async (resource: Resource, name: string | undefined): Promise<boolean> =>
    name !== undefined && (await client.get({ resource, name }).catch(tolerate(403))) !== undefined;
  const { webhook } = type.replacedDriver;
  const steps: Step[] = [];
  if (webhook && (await exists(WEBHOOKS, webhook)))
    steps.push([
      "Remove the driver's webhook, which would block every claim without its server",
      deleteWebhookCommand(webhook),
    ]);

  const removals = workloads.map(({ release, kind, namespace, name }) =>
    release
      ? `helm -n ${release.namespace} uninstall ${release.name}`
      : `kubectl -n ${namespace} delete ${kind.toLowerCase()} ${name}`,
  );
  // Once Stowage is installed, the CSIDriver object is its own.
  if (!lease && (await exists(CSI_DRIVERS, replacedDriver)))
    removals.push(`kubectl delete --ignore-not-found csidriver ${replacedDriver}`);
  const purpose =
    "Remove the driver, also from any operator or GitOps tool that would put it back. Running pods keep their volumes";
  const removal: Step[] = removals.length > 0 ? [[purpose, [...new Set(removals)].join(" && ")]] : [];
  const classes = view.ownClasses.map(({ name }) => name).join(" ");
  if (!classes || !workloads.some(({ release }) => release)) return [...steps, ...removal];
  return [
    ...steps,
    [
      "Save the classes, which Helm may remove with the driver",
      `kubectl get storageclass ${classes} -o yaml | grep -vE '^    (resourceVersion|uid):' > ${SAVED_CLASSES}`,
    ],
    ...removal,
    ["Put the classes back", `kubectl apply -f ${SAVED_CLASSES}`],
  ];
}

function installCommand({ names, namespace }: ClusterView, { workloads, secrets, values }: Takeover): string {
  const kubeletRoot = kubeletRootOf(workloads);
  const foreign = groupBy(
    secrets.flatMap((secret) => secret.foreign),
    (secret) => secret.namespace,
  );
  const all: Review["values"] = {
    provisionerName: names.provisioner,
    "node.kubeletRoot": kubeletRoot === DEFAULT_KUBELET_ROOT ? undefined : kubeletRoot,
    ...values,
  };
  const settings = Object.entries(all).flatMap(([key, value]) => {
    if (!value) return [];
    // Helm would split a value at its commas, and take a name of digits for a number.
    const flag = typeof value === "number" ? "--set" : "--set-string";
    return `${flag} ${shellWord(`${key}=${String(value).replace(/[,\\]/g, "\\$&")}`)}`;
  });
  const readable = Array.from(foreign, ([home, there]) => {
    const listed = [...new Set(there.map(({ name }) => name))].join(",");
    return `--set 'rbac.credentials.${home}={${listed}}'`;
  });
  return [`helm install stowage oci://REGISTRY/charts/stowage -n ${namespace}`, ...settings, ...readable].join(" ");
}

function shellWord(text: string): string {
  return /^[\w./=:@-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}
