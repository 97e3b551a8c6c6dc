import type { V1ConfigMap } from "@kubernetes/client-node";
import { CONFIG_MAPS } from "../kube/resources.ts";
import { buildJournal, journalName, journalSelector, readJournal, type Journal } from "../records/journal.ts";
import { listAll, type ClusterView } from "./view.ts";

/** By PV name. */
export async function listJournals({ client, names, namespace }: ClusterView): Promise<Map<string, Journal>> {
  const stored = await listAll<V1ConfigMap>(client, { resource: CONFIG_MAPS, namespace }, journalSelector(names));
  return new Map(stored.map(readJournal).map((journal) => [journal.old.metadata.name, journal]));
}

/** Conditional on the version that was read, so that of two runs on one PV only one goes on. */
export async function saveJournal({ client, names, namespace }: ClusterView, journal: Journal): Promise<Journal> {
  const target = { resource: CONFIG_MAPS, namespace, name: journalName(names, journal.old.metadata.name) };
  const configMap = buildJournal(names, namespace, journal);
  const write = journal.resourceVersion
    ? client.patch<V1ConfigMap>(target, configMap)
    : client.create<V1ConfigMap>(target, configMap);
  return readJournal(await write);
}
