import type { V1SelfSubjectAccessReview } from "@kubernetes/client-node";
import { mapLimited } from "../base/async.ts";
import type { KubeClient } from "./client.ts";
import { ACCESS_REVIEWS, SUBJECT_REVIEWS, type Target } from "./resources.ts";

export interface Permission extends Target {
  verb: string;
}

/** Those of the permissions that the subject, or else the caller, lacks. */
export async function findMissing(
  client: KubeClient,
  permissions: readonly Permission[],
  signal: AbortSignal,
  subject?: { user: string; groups: readonly string[] },
): Promise<Permission[]> {
  const reviews = { resource: subject ? SUBJECT_REVIEWS : ACCESS_REVIEWS };
  const allowed = await mapLimited(permissions, 4, async ({ verb, resource, namespace, name, subresource }) => {
    const resourceAttributes = { verb, group: resource.group, resource: resource.plural, namespace, name, subresource };
    const review = { spec: { resourceAttributes, ...subject } };
    const answer = await client.create<V1SelfSubjectAccessReview>(reviews, review, { signal });
    return answer.status?.allowed;
  });
  return permissions.filter((_, index) => !allowed[index]);
}
