import type { Volume } from "../backends/backend.ts";
import { tolerate } from "../kube/errors.ts";
import { SECRETS } from "../kube/resources.ts";
import { buildChapSecret, chapSecretName } from "../records/secret.ts";
import type { Context } from "./controller.ts";

export async function ensureChapSecret({ cluster, report, fenced }: Context, { id, access }: Volume): Promise<void> {
  if (access.kind !== "iscsi" || !access.chap) return;
  const secret = buildChapSecret(cluster.names, cluster.namespace, id, access.chap);
  await report.step("chap", `write the CHAP Secret of volume ${id}`, () =>
    cluster.secrets.create(secret, fenced).catch(tolerate(409)),
  );
}

export async function deleteChapSecret({ client, cluster, fenced }: Context, volumeId: string): Promise<void> {
  await client.delete({ resource: SECRETS, namespace: cluster.namespace, name: chapSecretName(volumeId) }, {}, fenced);
}
