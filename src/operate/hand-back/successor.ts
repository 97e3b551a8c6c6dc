import { typeReplacing, type BackendType } from "../../backends/backend-type.ts";
import type { ReplacedDriver } from "../../backends/replaced-driver.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { KUBERNETES_KEYS, OWN_PREFIX } from "../../records/keys.ts";
import type { Manifest } from "../../records/migration.ts";
import type { PV } from "../../records/pv.ts";
// Which driver gets a volume, and the form in which it needs the volume's PV.

export interface Terms {
  /** No driver is to get the volumes. */
  uninstall: boolean;
  /** Node labels that the driver will not set, besides Stowage's own. */
  dropLabels: readonly string[];
}

export type Successor = NonNullable<ReplacedDriver["serves"]> & { driver: string; type: BackendType };

export function successorOf(type: BackendType | undefined, { uninstall }: Terms): Successor | undefined {
  const [driver, serves] = [type?.replaces.csiDriver, type?.replacedDriver.serves];
  return type && driver && serves && !uninstall ? { ...serves, driver, type } : undefined;
}

/** Something that records no back end can only be the replaced driver's own. */
export function successorFor(view: ClusterView, backend: string | undefined, terms: Terms): Successor | undefined {
  const type = backend ? view.backendTypeNamed(backend) : typeReplacing(view.backendTypes, view.names.provisioner);
  return successorOf(type, terms);
}

export function successorOfPV(view: ClusterView, pv: PV | undefined, terms: Terms): Successor | undefined {
  return successorFor(view, (pv?.details?.record ?? pv?.details?.legacy)?.backend, terms);
}

/** The labels in a PV's node affinity that no new node would get. */
export function deadLabels({ spec }: Manifest, { dropLabels }: Terms): string[] {
  const terms = spec.nodeAffinity?.required?.nodeSelectorTerms ?? [];
  const keys = terms.flatMap(({ matchExpressions = [] }) => matchExpressions.map(({ key }) => key));
  return [...new Set(keys.filter((key) => key.startsWith(OWN_PREFIX) || dropLabels.includes(key)))];
}

export function hasOtherDriver({ spec }: Manifest, { driver }: Successor): boolean {
  return spec.csi !== undefined && spec.csi.driver !== driver;
}

/** A PV's driver and its node affinity cannot be edited, so a PV with the wrong ones is replaced by this. */
export function replacementFor(manifest: Manifest, { driver }: Successor, terms: Terms): Manifest {
  const { metadata, spec } = manifest;
  const dead = deadLabels(manifest, terms);
  const kept = (spec.nodeAffinity?.required?.nodeSelectorTerms ?? []).map((term) => ({
    ...term,
    matchExpressions: term.matchExpressions?.filter(({ key }) => !dead.includes(key)),
  }));
  // A term with nothing left in it stands for every node.
  const isOpen = kept.length === 0 || kept.some((term) => !term.matchExpressions?.length && !term.matchFields?.length);
  const annotations = Object.entries(metadata.annotations ?? {})
    .filter(([key]) => !key.startsWith(OWN_PREFIX))
    .map(([key, value]) => [key, key === KUBERNETES_KEYS.provisionedBy && spec.csi ? driver : value]);
  return {
    ...manifest,
    metadata: { ...metadata, annotations: Object.fromEntries(annotations), finalizers: undefined },
    spec: {
      ...spec,
      csi: spec.csi && { ...spec.csi, driver },
      nodeAffinity: isOpen ? undefined : { required: { nodeSelectorTerms: kept } },
    },
  };
}
