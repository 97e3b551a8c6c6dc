import type { V1StorageClass } from "@kubernetes/client-node";
import { routedName, type BackendType } from "../backends/backend-type.ts";
import type { Affinity } from "../backends/backend.ts";
import { parseClass, type ParsedClass } from "../backends/class-config.ts";
import { asFailure, type Failure } from "../base/failure.ts";
import { identityOf, type Stored, type Wire } from "../kube/objects.ts";
import { KUBERNETES_KEYS } from "./keys.ts";

export interface StorageClass extends Stored {
  /** For an in-tree plugin that Kubernetes routes to a CSI driver, that driver. */
  provisioner: string;
  parameters: Readonly<Record<string, string>>;
  /** What the parameters mean to Stowage, whichever provisioner the class names. */
  config: ParsedClass | Failure;
  policy: string;
  mountOptions?: readonly string[];
  waitsForConsumer: boolean;
  allowsExpansion: boolean;
  topologies?: Affinity;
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
  let config: StorageClass["config"];
  try {
    config = parseClass(backendTypes, parameters, storageNamespace, provisioner);
  } catch (error) {
    const failure = asFailure(error);
    config = failure.with({ message: `StorageClass ${raw.metadata.name}: ${failure.message}` });
  }
  return {
    ...identityOf(raw),
    provisioner,
    parameters,
    config,
    policy: raw.reclaimPolicy ?? "Delete",
    mountOptions: raw.mountOptions,
    waitsForConsumer: raw.volumeBindingMode === "WaitForFirstConsumer",
    allowsExpansion: raw.allowVolumeExpansion ?? false,
    topologies: raw.allowedTopologies?.map(({ matchLabelExpressions = [] }) =>
      Object.fromEntries(matchLabelExpressions.map(({ key, values }) => [key, values])),
    ),
  };
}
