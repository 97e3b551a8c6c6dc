// Finds the drivers that Stowage replaces, as they are installed.
import type { V1Deployment, V1PersistentVolume, V1PodSpec, V1Secret, V1StorageClass } from "@kubernetes/client-node";
import { routedName, typeReplacing, type BackendType } from "../../backends/backend-type.ts";
import type { ReplacedDriver } from "../../backends/replaced-driver.ts";
import { Parameters } from "../../backends/shared/parameters.ts";
import { UNINTERRUPTED } from "../../base/async.ts";
import { isObjectName } from "../../base/text.ts";
import { privilegedNamespaces } from "../../cluster/peers.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { listAll } from "../../cluster/view.ts";
import type { KubeClient } from "../../kube/client.ts";
import { tolerate } from "../../kube/errors.ts";
import type { Wire } from "../../kube/objects.ts";
import { CLASSES, DAEMON_SETS, DEPLOYMENTS, PVS, SECRETS, STATEFUL_SETS, type Resource } from "../../kube/resources.ts";
import { KUBERNETES_KEYS } from "../../records/keys.ts";
import { readLegacyVolume } from "../../records/legacy.ts";

export interface Workload {
  kind: string;
  namespace: string;
  name: string;
  /** The Helm release that it is part of. */
  release?: { namespace: string; name: string };
  pod: V1PodSpec;
}

export interface Replaced {
  /** The name under which Stowage serves that driver's classes and PVs as they are. */
  provisioner: string;
  backend: string;
}

/** The replaced drivers that classes or PVs name, and whose names Stowage may take. */
export async function replacedDrivers(client: KubeClient, types: readonly BackendType[]): Promise<Replaced[]> {
  const names = new Set<string | undefined>();
  const classes = await listAll<V1StorageClass>(client, { resource: CLASSES });
  for (const { provisioner } of classes) names.add(routedName(types, provisioner));
  await client.list<V1PersistentVolume>({ resource: PVS }, {}, UNINTERRUPTED, (pv) => {
    names.add(pv.spec?.csi?.driver ?? readLegacyVolume(pv, types)?.routedTo);
    if (pv.spec?.iscsi) names.add(pv.metadata.annotations?.[KUBERNETES_KEYS.provisionedBy]);
  });
  return [...names].toSorted().flatMap((provisioner = "") => {
    const type = typeReplacing(types, provisioner);
    const servesAsItIs = type && (provisioner === type.replaces.csiDriver || !type.access.needsNodePlugin);
    return servesAsItIs ? { provisioner, backend: type.name } : [];
  });
}

export async function workloadsOf({ client }: ClusterView, { image }: ReplacedDriver): Promise<Workload[]> {
  const list = async (resource: Resource): Promise<Workload[]> =>
    ((await listAll<V1Deployment>(client, { resource }).catch(tolerate(403))) ?? []).flatMap(({ metadata, spec }) => {
      const { namespace = "", name, annotations = {} } = metadata;
      const pod = spec?.template.spec;
      if (!pod?.containers.some((container) => image.test(container.image ?? ""))) return [];
      const [release, home] = ["name", "namespace"].map((part) => annotations[`meta.helm.sh/release-${part}`] ?? "");
      const isRelease = release && home && [release, home].every(isObjectName);
      return {
        kind: resource.kind,
        namespace,
        name,
        pod,
        ...(isRelease && { release: { namespace: home, name: release } }),
      };
    });
  const [found, privileged] = await Promise.all([
    Promise.all([DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS].map(list)),
    privilegedNamespaces(client, UNINTERRUPTED).catch(tolerate(403)),
  ]);
  // A tenant can run a look-alike, whose Secret must not be offered for copying. It cannot bind a cluster role.
  return found.flat().filter(({ namespace }) => privileged?.has(namespace));
}

/** Reads `--name=VALUE`, `--name VALUE` and `--name`, with variables such as `$(CLUSTER_NAME)` filled in. */
export function flagOf(workloads: readonly Workload[], name: string): string | undefined {
  for (const { command = [], args = [], env = [] } of workloads.flatMap(({ pod }) => pod.containers)) {
    const words = [...command, ...args].flatMap((word) => (word.startsWith("-") ? word.split(/=(.*)/s, 2) : word));
    const at = words.findIndex((word) => word === `--${name}` || word === `-${name}`);
    if (at < 0) continue;
    const value = words[at + 1] ?? "-";
    if (value.startsWith("-")) return "true";
    return value.replace(/\$\((\w+)\)/g, (_, variable) => env.find((one) => one.name === variable)?.value ?? "");
  }
  return undefined;
}

/** The folder that the driver's node plugin shares with kubelet. */
export function kubeletRootOf(workloads: readonly Workload[]): string | undefined {
  const paths = workloads.flatMap(({ pod }) => pod.volumes ?? []).map(({ hostPath }) => hostPath?.path ?? "");
  return paths.map((path) => /^(.+)\/plugins_registry\/?$/.exec(path)?.[1]).find(Boolean);
}

/** The driver's own credentials: a Secret that its pods use, or else one of the usual name. */
export async function secretOf(
  view: ClusterView,
  type: BackendType,
  workloads: readonly Workload[],
): Promise<Wire<V1Secret> | undefined> {
  const { client, namespace: home } = view;
  const used = workloads.flatMap(({ namespace, pod }) => secretsUsedBy(pod).map((name) => ({ namespace, name })));
  const usual = type.replaces.csiDriver && type.readEndpoint(new Parameters({}), home).secret?.name;
  const guessed = usual ? type.replacedDriver.namespaces?.map((namespace) => ({ namespace, name: usual })) : [];
  for (const name of [...used, ...(guessed ?? [])]) {
    const secret = await client.get<V1Secret>({ resource: SECRETS, ...name }).catch(tolerate(403));
    const keys = Object.keys(secret?.data ?? {});
    if (keys.some((key) => [...type.secretKeys, ...(type.replacedDriver.otherSecretKeys ?? [])].includes(key)))
      return secret;
  }
  return undefined;
}

function secretsUsedBy({ volumes = [], containers, initContainers = [] }: V1PodSpec): string[] {
  const variables = [...containers, ...initContainers].flatMap(({ env = [] }) => env);
  return [
    ...volumes.map(({ secret }) => secret?.secretName),
    ...variables.map(({ valueFrom }) => valueFrom?.secretKeyRef?.name),
  ].filter((name) => name !== undefined);
}
