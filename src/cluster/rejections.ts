// Replicas, restarts and tool runs count rejected logins in one ConfigMap, so that together they lock no account.
import type { V1ConfigMap } from "@kubernetes/client-node";
import * as z from "zod/mini";
import type { RejectionLog } from "../backends/shared/login.ts";
import { parseJson } from "../base/json.ts";
import { digest } from "../base/text.ts";
import type { KubeClient } from "../kube/client.ts";
import { putEntry } from "../kube/config-maps.ts";
import type { Stored } from "../kube/objects.ts";
import { CONFIG_MAPS } from "../kube/resources.ts";
import { FORMAT } from "../records/keys.ts";
import type { Deployment } from "./cluster.ts";

const Entry = z.object({ format: z.literal(FORMAT), secretVersion: z.string(), count: z.int(), at: z.number() });
const PATIENCE_MS = 2_000;

/**
 * The count belongs to one version of the Secret, since a digest of the password would let a reader guess it. A
 * process that cannot reach the ConfigMap goes by its own count.
 */
export function rejectionLog(
  client: KubeClient,
  { names, namespace }: Deployment,
  secret: Stored,
  user = "",
): RejectionLog {
  const target = { resource: CONFIG_MAPS, namespace, name: `stowage-logins-${names.hash}` };
  const [key, secretVersion] = [digest(12, secret.key, user), secret.resourceVersion];
  const options = (): { signal: AbortSignal } => ({ signal: AbortSignal.timeout(PATIENCE_MS) });
  return {
    async read() {
      const raw = await client.get<V1ConfigMap>(target, options()).catch(() => undefined);
      const entry = parseJson(Entry, raw?.data?.[key]);
      return entry?.secretVersion === secretVersion ? entry : undefined;
    },
    async write(rejections) {
      const text = rejections && JSON.stringify({ format: FORMAT, secretVersion, ...rejections });
      await putEntry(client, target, key, text, options()).catch(() => undefined);
    },
    resetCommand: `kubectl -n ${namespace} delete configmap ${target.name}`,
  };
}
