import { volumeIdOfChapSecret } from "../../access/chap.ts";
import { SECRETS } from "../../kube/resources.ts";
import { KEYS } from "../../records/keys.ts";
import { listAll, type ClusterView } from "../../cluster/view.ts";
import { problem, type Entry } from "../../cluster/findings.ts";
import type { Inventory } from "./inventory.ts";

/** The volume ids of this deployment's CHAP Secrets. Another deployment may share the namespace. */
export async function listChapSecrets({ client, namespace, names }: ClusterView): Promise<Map<string, string>> {
  const secrets = await listAll(
    client,
    { resource: SECRETS, namespace },
    { labelSelector: `${KEYS.nameHash}=${names.hash}` },
  );
  const ids = secrets.map(({ metadata: { name } }) => [volumeIdOfChapSecret(name) ?? "", name] as const);
  return new Map(ids.filter(([id]) => id));
}

export function orphanedSecrets(
  view: ClusterView,
  { volumes, silent, unreadable }: Inventory,
  secrets: ReadonlyMap<string, string>,
): Entry[] {
  if (silent.some(({ backendRef }) => view.accessOf(backendRef)?.needsInitiator)) return [];
  return [...secrets]
    .filter(
      ([id, name]) =>
        !volumes.has(id) &&
        !unreadable.some((one) => one.id === id) &&
        view.pvsReferringTo([id]).length === 0 &&
        view.secrets.get(`${view.namespace}/${name}`),
    )
    .map(([volumeId, name]) => ({
      group: "CHAP Secrets",
      subject: name,
      code: "orphan-secret",
      ...problem("it has neither a PV nor a volume", `stowage audit --remove ${volumeId}`),
      facts: { volumeId, removable: true },
    }));
}
