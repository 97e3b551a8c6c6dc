import type { V1Node, V1Taint } from "@kubernetes/client-node";
import * as z from "zod/mini";
import type { Affinity, NodeIdentity } from "../backends/backend.ts";
import { admits } from "../backends/shared/affinity.ts";
import { parseJson } from "../base/json.ts";
import { parseKernel, type Kernel } from "../base/kernel.ts";
import type { Names } from "../config/names.ts";
import { identityOf, timeOf, type Edit, type Stored, type Wire } from "../kube/objects.ts";

export const OUT_OF_SERVICE = "node.kubernetes.io/out-of-service";
/** The taint's own value says which deployment set it. A separate annotation could outlive the taint, or be lost. */
const TAINT_VALUE_PREFIX = "stowage-";
/** Kubelet lists its CSI drivers in this annotation as well as in the CSINode, which we would need a permission for. */
const NODE_IDS = "csi.volume.kubernetes.io/nodeid";
const NodeIds = z.record(z.string(), z.unknown());

export interface Node extends Stored, NodeIdentity {
  ready: boolean;
  bootId?: string;
  /** An administrator has tainted it as shut down. Stowage's own taint does not count, since the VM may run again. */
  outOfService: boolean;
  taints: readonly V1Taint[];
  labels: Readonly<Record<string, string>>;
  hasKubelet: boolean;
  /** Absent unless the Node runs Linux and reports its version. */
  kernel?: Kernel;
  /** Those that are registered with its kubelet. */
  csiDrivers: readonly string[];
  volumesInUse: readonly string[];
}

export function readNode(raw: Wire<V1Node>): Node {
  const taints = raw.spec?.taints ?? [];
  const { operatingSystem, kernelVersion } = raw.status?.nodeInfo ?? {};
  return {
    ...identityOf(raw),
    systemUuid: raw.status?.nodeInfo?.systemUUID.trim().toLowerCase() || undefined,
    bootId: raw.status?.nodeInfo?.bootID || undefined,
    providerId: raw.spec?.providerID || undefined,
    ready: raw.status?.conditions?.some(({ type, status }) => type === "Ready" && status === "True") ?? false,
    outOfService: taints.some((taint) => taint.key === OUT_OF_SERVICE && !isFailoverTaint(taint)),
    taints,
    labels: raw.metadata.labels ?? {},
    hasKubelet: Boolean(raw.status?.nodeInfo?.kubeletVersion),
    kernel: operatingSystem === "linux" ? parseKernel(kernelVersion) : undefined,
    csiDrivers: Object.keys(parseJson(NodeIds, raw.metadata.annotations?.[NODE_IDS]) ?? {}),
    volumesInUse: raw.status?.volumesInUse ?? [],
  };
}

export function matches({ labels }: Node, affinity: Affinity): boolean {
  return admits(affinity, labels);
}

/** Set by this deployment or another. */
function isFailoverTaint({ key, value }: V1Taint): boolean {
  return key === OUT_OF_SERVICE && value?.startsWith(TAINT_VALUE_PREFIX) === true;
}

export function taintValueOf({ hash }: Names): string {
  return TAINT_VALUE_PREFIX + hash;
}

/** Whoever set it. */
export function outOfServiceTaint({ taints }: Node): { value?: string; addedAt: number } | undefined {
  const taint = taints.find(({ key, effect }) => key === OUT_OF_SERVICE && effect === "NoExecute");
  return taint && { value: taint.value, addedAt: timeOf(taint.timeAdded) || 0 };
}

// A patch replaces the whole list, which is safe only because it is conditional.
export function addTaint({ taints }: Node, names: Names): Edit {
  const taint = { key: OUT_OF_SERVICE, value: taintValueOf(names), effect: "NoExecute", timeAdded: new Date() };
  return { spec: { taints: [...taints, taint] } };
}

export function removeTaint({ taints }: Node): Edit {
  return { spec: { taints: taints.filter((taint) => !isFailoverTaint(taint)) } };
}

/**
 * The references, in lower case, of the volumes that kubelet has mounted or is about to, under any driver. It lists a
 * CSI volume as `driver^handle`, an iSCSI one as `portal:iqn:lun`, and others by an id or their PV's name. So whatever
 * follows one of those separators may be a reference, which errs towards "in use".
 */
export function referencesInUse({ volumesInUse }: Node): string[] {
  const forms = volumesInUse.flatMap((name) => [name, name.replace(/@.*/, "")]).map((name) => name.toLowerCase());
  return [
    ...new Set(forms.flatMap((name) => Array.from(name.matchAll(/[:/^]/g), ({ index }) => name.slice(index + 1)))),
  ];
}
