// Finds the deployment that an operator means, from the Leases and allowlists that controllers leave.
import type { V1PersistentVolume, V1StorageClass } from "@kubernetes/client-node";
import { invalid } from "../base/failure.ts";
import { deriveNames, type Names } from "../config/names.ts";
import type { KubeClient } from "../kube/client.ts";
import { tolerate } from "../kube/errors.ts";
import type { Wire } from "../kube/objects.ts";
import { CLASSES, CONFIG_MAPS, LEASES, PVS } from "../kube/resources.ts";
import { KEYS, KUBERNETES_KEYS } from "../records/keys.ts";
import { listAll } from "../cluster/view.ts";

/** A provisioner name that the command's own arguments point at, which settles a tie first. */
export type Hint = (fitting: readonly string[]) => Promise<string | undefined>;

export interface Found {
  names: Names;
  namespace: string;
}

export interface Wanted {
  provisioner?: string;
  namespace?: string;
  /** The context's namespace, which settles a tie. */
  usualNamespace: string;
  hint?: Hint;
}

/** `undefined` when no controller that fits has ever run. */
export async function discover(client: KubeClient, wanted: Wanted): Promise<Found | undefined> {
  const { provisioner, namespace, usualNamespace } = wanted;
  const all = await listDeployments(client);
  const fitting = all.filter(
    (one) => (namespace ?? one.namespace) === one.namespace && (!provisioner || provisioner === one.names.provisioner),
  );
  if (fitting.length <= 1) return fitting[0];

  const hint = await wanted.hint?.(fitting.map(({ names }) => names.provisioner));
  const hinted = fitting.filter(({ names }) => names.provisioner === hint);
  const narrowed = hinted.length > 0 ? hinted : fitting;
  const chosen = narrowed.length === 1 ? narrowed : narrowed.filter((one) => one.namespace === usualNamespace);
  if (chosen.length === 1) return chosen[0];
  const choices = narrowed.map((one) => `\n  -n ${one.namespace} --provisioner ${one.names.provisioner}`).sort();
  throw invalid(`${narrowed.length} deployments of Stowage fit`, `Choose one:${choices.join("")}`);
}

/** The hint that a class gives. */
export async function provisionerOfClass(client: KubeClient, className?: string): Promise<string | undefined> {
  const classes = await listAll<V1StorageClass>(client, { resource: CLASSES }).catch(tolerate(403));
  return classes?.find(({ metadata }) => metadata.name === className)?.provisioner;
}

/** The hint that the first of some PVs gives. */
export async function provisionerOfPVs(
  client: KubeClient,
  isMeant: (pv: Wire<V1PersistentVolume>) => boolean,
): Promise<string | undefined> {
  const pvs = await listAll<V1PersistentVolume>(client, { resource: PVS }).catch(tolerate(403));
  return pvs?.find(isMeant)?.metadata.annotations?.[KUBERNETES_KEYS.provisionedBy];
}

async function listDeployments(client: KubeClient): Promise<Found[]> {
  const query = { labelSelector: KEYS.nameHash };
  const [allowlists = [], leases = []] = await Promise.all(
    [CONFIG_MAPS, LEASES].map((resource) => listAll(client, { resource }, query).catch(tolerate(403))),
  );
  // A Lease comes last and so wins, since only it names the CSI driver.
  const found = [...allowlists, ...leases].flatMap((object) => deploymentOf(object) ?? []);
  return [...new Map(found.map((one) => [`${one.namespace} ${one.names.hash}`, one])).values()];
}

function deploymentOf({ metadata: { name, namespace = "", annotations, labels } }: Wire): Found | undefined {
  const names = deriveNames(annotations?.[KEYS.provisioner] ?? "", labels?.[KEYS.csiDriver] || undefined);
  return name === names.lease || name === names.allowlist ? { names, namespace } : undefined;
}
