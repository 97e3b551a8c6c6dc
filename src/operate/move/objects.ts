// The objects that a move makes in the claim's namespace, and removes again.
import { randomBytes } from "node:crypto";
import type {
  V1Container,
  V1NetworkPolicy,
  V1PersistentVolumeClaim,
  V1Pod,
  V1PodSpec,
  V1Secret,
} from "@kubernetes/client-node";
import { posix } from "node:path";
import { KEY_VARIABLE, ORDERS_PATH, PORT, VOLUME_PATH } from "../../copy/orders.ts";
import { KEYS } from "../../records/keys.ts";
import type { Move } from "../../records/move.ts";
import type { Pod } from "../pods.ts";

export type Role = "send" | "receive";

/** All of these are within the baseline Pod Security Standard. */
const CAPABILITIES = {
  send: ["DAC_OVERRIDE"],
  receive: ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "MKNOD", "SETFCAP"],
};
const RESOURCES = { requests: { cpu: "100m", memory: "128Mi" }, limits: { cpu: "2", memory: "1Gi" } };

export function nameOf({ id }: Move, role?: Role): string {
  return `stowage-move-${id}${role ? `-${role}` : ""}`;
}

function metadataOf(move: Move, role?: Role): { name: string; labels: Record<string, string> } {
  return { name: nameOf(move, role), labels: { [KEYS.move]: move.id } };
}

/** The claim by which the target is provisioned and mounted, until it gets the real claim's name. */
export function buildClaim(move: Move, volumeMode: string | undefined): V1PersistentVolumeClaim {
  const { className, size, accessModes } = move.to;
  const spec = { storageClassName: className, accessModes, volumeMode, resources: { requests: { storage: size } } };
  return { metadata: metadataOf(move), spec };
}

export function buildSecret(move: Move): V1Secret {
  return { metadata: metadataOf(move), immutable: true, stringData: { key: randomBytes(24).toString("hex") } };
}

/** It lets the two pods talk in a namespace that denies traffic by default, and shuts every other pod out. */
export function buildPolicy(move: Move): V1NetworkPolicy {
  const podSelector = { matchLabels: metadataOf(move).labels };
  const ports = [{ protocol: "TCP", port: PORT }];
  // The client's types spell the field "from" with an underscore, which the wire does not.
  const ingress: object[] = [{ from: [{ podSelector }], ports }];
  const spec = { podSelector, policyTypes: ["Ingress", "Egress"], ingress, egress: [{ to: [{ podSelector }], ports }] };
  return { metadata: metadataOf(move), spec };
}

/** `user` is a pod of the workload, if it has one. */
export function buildPod(move: Move, role: Role, volumeMode: string | undefined, user: Pod | undefined): V1Pod {
  const isRaw = volumeMode === "Block";
  const readOnly = role === "send" || move.mode === "compare";
  const container = (name: string): V1Container => ({
    name,
    image: move.image,
    imagePullPolicy: "IfNotPresent",
    args: ["copy", name],
    env: [{ name: KEY_VARIABLE, valueFrom: { secretKeyRef: { name: nameOf(move), key: "key" } } }],
    terminationMessagePolicy: "FallbackToLogsOnError",
    resources: RESOURCES,
    securityContext: {
      allowPrivilegeEscalation: false,
      readOnlyRootFilesystem: true,
      capabilities: { drop: ["ALL"], add: CAPABILITIES[role] },
    },
    volumeMounts: [
      ...(isRaw ? [] : [{ name: "data", mountPath: VOLUME_PATH, readOnly }]),
      { name: "orders", mountPath: posix.dirname(ORDERS_PATH) },
    ],
    volumeDevices: isRaw ? [{ name: "data", devicePath: VOLUME_PATH }] : undefined,
  });
  const orders = { path: posix.basename(ORDERS_PATH), fieldRef: { fieldPath: `metadata.annotations['${KEYS.move}']` } };
  const spec: V1PodSpec = {
    ...placementOf(move, role, user),
    restartPolicy: "Never",
    terminationGracePeriodSeconds: 1,
    automountServiceAccountToken: false,
    enableServiceLinks: false,
    imagePullSecrets: user?.spec?.imagePullSecrets,
    securityContext: {
      runAsUser: 0,
      runAsGroup: 0,
      seccompProfile: { type: "RuntimeDefault" },
      // Kubelet relabels a volume for each pod, and another label would lock the workload out.
      seLinuxOptions: user?.spec?.securityContext?.seLinuxOptions,
    },
    initContainers: role === "send" ? undefined : [container("first")],
    containers: [container(role === "send" ? "send" : "last")],
    volumes: [
      { name: "data", persistentVolumeClaim: { claimName: role === "send" ? move.claim.name : nameOf(move) } },
      { name: "orders", downwardAPI: { items: [orders] } },
    ],
  };
  // A mesh's proxy starts after the init container, which would have no network until then.
  const { name, labels } = metadataOf(move, role);
  const annotations = { "linkerd.io/inject": "disabled" };
  return { metadata: { name, labels: { ...labels, "sidecar.istio.io/inject": "false" }, annotations }, spec };
}

/** The target is made where the workload may run, so a conflict shows before anything is stopped. */
function placementOf({ node }: Move, role: Role, user: Pod | undefined): Partial<V1PodSpec> {
  const { nodeName, nodeSelector, tolerations, affinity } = user?.spec ?? {};
  // A volume for one node can be read only beside the pod that has it.
  if (role === "send") return nodeName ? { nodeName, tolerations: [{ operator: "Exists" }] } : { tolerations };
  const terms = affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms;
  const named = node ? [{ key: "metadata.name", operator: "In", values: [node] }] : [];
  const nodeSelectorTerms = (terms ?? (node ? [{}] : [])).map((term) => ({
    ...term,
    matchFields: [...(term.matchFields ?? []), ...named],
  }));
  // On the workload's own node, the target need not be detached and attached again while the workload is down.
  const preference = { matchFields: [{ key: "metadata.name", operator: "In", values: [nodeName ?? ""] }] };
  const nodeAffinity = {
    requiredDuringSchedulingIgnoredDuringExecution: nodeSelectorTerms.length > 0 ? { nodeSelectorTerms } : undefined,
    preferredDuringSchedulingIgnoredDuringExecution: nodeName ? [{ weight: 100, preference }] : undefined,
  };
  return { nodeSelector, tolerations, affinity: { nodeAffinity } };
}
