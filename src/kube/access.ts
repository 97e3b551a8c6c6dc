import type { V1ResourceRule, V1SelfSubjectAccessReview, V1SelfSubjectRulesReview } from "@kubernetes/client-node";
import { mapLimited } from "../base/async.ts";
import type { KubeClient } from "./client.ts";
import { ACCESS_REVIEWS, RULES_REVIEWS, SUBJECT_REVIEWS, type Target } from "./resources.ts";

export interface Permission extends Target {
  verb: string;
}

/** No namespace can have this name, so the rules that hold in it are those that hold everywhere. */
const NO_NAMESPACE = "-";

/** Those of the permissions that the subject, or else the caller, lacks. */
export async function findMissing(
  client: KubeClient,
  permissions: readonly Permission[],
  signal: AbortSignal,
  subject?: { user: string; groups: readonly string[] },
): Promise<Permission[]> {
  const reviews = { resource: subject ? SUBJECT_REVIEWS : ACCESS_REVIEWS };
  const doubtful = subject ? permissions : await notInOwnRules(client, permissions, signal);
  const allowed = await mapLimited(doubtful, 4, async ({ verb, resource, namespace, name, subresource }) => {
    const resourceAttributes = { verb, group: resource.group, resource: resource.plural, namespace, name, subresource };
    const review = { spec: { resourceAttributes, ...subject } };
    const answer = await client.create<V1SelfSubjectAccessReview>(reviews, review, { signal });
    return answer.status?.allowed;
  });
  return doubtful.filter((_, index) => !allowed[index]);
}

/** One request per namespace settles most permissions. Only RBAC can list its rules, so the rest are asked singly. */
async function notInOwnRules(
  client: KubeClient,
  permissions: readonly Permission[],
  signal: AbortSignal,
): Promise<Permission[]> {
  const namespaces = [...new Set(permissions.map(({ namespace }) => namespace))];
  const rules = await mapLimited(namespaces, 4, async (namespace = NO_NAMESPACE) => {
    const review = { spec: { namespace } };
    const answer = await client.create<V1SelfSubjectRulesReview>({ resource: RULES_REVIEWS }, review, { signal });
    return answer.status?.resourceRules ?? [];
  });
  return permissions.filter((one) => !rules[namespaces.indexOf(one.namespace)]?.some((rule) => grants(rule, one)));
}

function grants(rule: V1ResourceRule, { verb, resource, name = "", subresource }: Permission): boolean {
  const lists = (values: string[] | undefined, value: string): boolean =>
    [value, "*"].some((one) => values?.includes(one));
  return (
    lists(rule.verbs, verb) &&
    lists(rule.apiGroups, resource.group) &&
    lists(rule.resources, subresource ? `${resource.plural}/${subresource}` : resource.plural) &&
    (!rule.resourceNames?.length || rule.resourceNames.includes(name))
  );
}
