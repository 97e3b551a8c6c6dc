import { chapOf, chapSecretContent, chapSecretName } from "../../access/chap.ts";
import type { Volume } from "../../backends/backend.ts";
import { tolerate } from "../../kube/errors.ts";
import { SECRETS } from "../../kube/resources.ts";
import { KEYS } from "../../records/keys.ts";
import type { Context } from "../controller.ts";

export async function ensureChapSecret(
  { cluster, report, leaderGuard }: Context,
  { id, access }: Volume,
): Promise<void> {
  const chap = chapOf(access);
  if (!chap) return;
  const { namespace, names } = cluster;
  const metadata = { namespace, name: chapSecretName(id), labels: { [KEYS.nameHash]: names.hash } };
  const secret = { metadata, ...chapSecretContent(chap) };
  await report.step("chap", `write the CHAP Secret of volume ${id}`, () =>
    cluster.secrets.create(secret, leaderGuard).catch(tolerate(409)),
  );
}

export async function deleteChapSecret({ client, cluster, leaderGuard }: Context, volumeId: string): Promise<void> {
  await client.delete(
    { resource: SECRETS, namespace: cluster.namespace, name: chapSecretName(volumeId) },
    {},
    leaderGuard,
  );
}
