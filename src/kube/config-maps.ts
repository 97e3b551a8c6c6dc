import type { KubeClient, RequestOptions } from "./client.ts";
import { tolerate } from "./errors.ts";
import type { Target } from "./resources.ts";

/** Sets or removes one entry of a ConfigMap, which is created if it is missing. */
export async function putEntry(
  client: KubeClient,
  target: Target,
  key: string,
  text: string | undefined,
  options: RequestOptions,
): Promise<void> {
  const patch = (): Promise<unknown> => client.patch(target, { data: { [key]: text ?? null } }, options);
  if ((await patch().catch(tolerate(404))) || text === undefined) return;
  await client.create(target, { metadata: { name: target.name } }, options).catch(tolerate(409));
  await patch();
}
