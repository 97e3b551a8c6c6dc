import type { V1StorageClass } from "@kubernetes/client-node";
import { routedName, type BackendType } from "../backends/backend-type.ts";
import type { Affinity } from "../backends/backend.ts";
import { locateClass, parseClass, type ClassLocation, type ParsedClass } from "../backends/class-config.ts";
import { intersect, type Term } from "../backends/shared/affinity.ts";
import { asFailure, Failure, invalid } from "../base/failure.ts";
import { clean, excerpt } from "../base/text.ts";
import { KEEP_TIME, parseKeepSeconds } from "../config/keep-time.ts";
import { identityOf, type Stored, type Wire } from "../kube/objects.ts";
import { KEYS, KUBERNETES_KEYS } from "./keys.ts";

const KUBERNETES_ZONE_LABELS = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];

export interface StorageClass extends Stored {
  /** For an in-tree plugin that Kubernetes routes to a CSI driver, that driver. */
  provisioner: string;
  isInTree: boolean;
  parameters: Readonly<Record<string, string>>;
  /** What the parameters mean to Stowage, whichever provisioner the class names. */
  config: ParsedClass | Failure;
  /** Where its volumes are. A class that can make no new ones may still tell that. */
  location?: ClassLocation;
  policy: string;
  mountOptions?: readonly string[];
  waitsForConsumer: boolean;
  allowsExpansion: boolean;
  topologies?: Affinity;
  /** How long its volumes outlast their claims, if it says. */
  keepSeconds?: number | Failure;
}

/** The class of a claim or a PV. Kubernetes lets the beta annotation win. */
export function classNameOf({ metadata, spec }: Wire<{ spec?: { storageClassName?: string } }>): string | undefined {
  return metadata.annotations?.[KUBERNETES_KEYS.betaClass] ?? spec?.storageClassName;
}

export function readStorageClass(
  raw: Wire<V1StorageClass>,
  backendTypes: readonly BackendType[],
  storageNamespace: string,
): StorageClass {
  const parameters = raw.parameters ?? {};
  const provisioner = routedName(backendTypes, raw.provisioner);
  const inTree = backendTypes.find(({ replaces }) => replaces.inTreePlugin === raw.provisioner);
  const zoneLabel = inTree?.inTreeZoneLabel;
  let config: StorageClass["config"];
  try {
    config = parseClass(backendTypes, parameters, storageNamespace, provisioner);
    if (config.backendType === inTree) config.settings = inTree.forInTreeClass?.(config.settings) ?? config.settings;
  } catch (error) {
    const failure = asFailure(error);
    config = failure.with({ message: `StorageClass ${raw.metadata.name}: ${failure.message}` });
  }
  return {
    ...identityOf(raw),
    provisioner,
    isInTree: provisioner !== raw.provisioner,
    parameters,
    config,
    location: config instanceof Failure ? locateClass(backendTypes, parameters, storageNamespace, provisioner) : config,
    policy: raw.reclaimPolicy ?? "Delete",
    mountOptions: raw.mountOptions,
    waitsForConsumer: raw.volumeBindingMode === "WaitForFirstConsumer",
    allowsExpansion: raw.allowVolumeExpansion ?? false,
    topologies: raw.allowedTopologies?.map(({ matchLabelExpressions = [] }) => {
      const term = Object.fromEntries(matchLabelExpressions.map(({ key, values }) => [key, values]));
      return zoneLabel ? withZoneLabel(term, zoneLabel) : term;
    }),
    keepSeconds: readKeepSeconds(raw),
  };
}

function readKeepSeconds({ metadata: { name, annotations } }: Wire): number | Failure | undefined {
  const typed = clean(annotations?.[KEYS.keepDeletedFor] ?? "");
  if (!typed) return undefined;
  const cause = `StorageClass ${name} has ${KEYS.keepDeletedFor}: "${excerpt(typed, 80)}", so none of its volumes is deleted`;
  return parseKeepSeconds(typed) ?? invalid(cause, `Set that annotation to ${KEEP_TIME}.`);
}

/**
 * Kubernetes translates an in-tree class's zone keys for the CSI driver that serves it. A term whose zone keys
 * contradict each other stays as it is, and so matches no node.
 */
function withZoneLabel(term: Term, zoneLabel: string): Term {
  const parts = Object.entries(term).map(([key, values]): Affinity => [
    { [KUBERNETES_ZONE_LABELS.includes(key) ? zoneLabel : key]: values },
  ]);
  return parts.reduce(intersect, [{}])[0] ?? term;
}
