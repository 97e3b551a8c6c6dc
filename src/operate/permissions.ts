import type { V1Pod } from "@kubernetes/client-node";
import { UNINTERRUPTED } from "../base/async.ts";
import { ok, problem, unchecked, type Entry, type Verdict } from "../cluster/findings.ts";
import type { ClusterView } from "../cluster/view.ts";
import { requiredPermissions } from "../controllers/table.ts";
import { findMissing, type Permission } from "../kube/access.ts";
import { missingPermission, tolerate } from "../kube/errors.ts";
import { keyOf } from "../kube/objects.ts";
import { describeAction, PODS, SECRETS } from "../kube/resources.ts";
import { ownPods } from "./own-pods.ts";

const SHIPPED_ACCOUNT = "stowage";

/** The rights of the deployment's service account, whoever asks. */
export async function checkPermissions(view: ClusterView, leader: Entry, accountName?: string): Promise<Entry[]> {
  const { client, namespace, caller } = view;
  caller.progress("Checking permissions");
  const entry = (verdict: Verdict): Entry => ({
    group: "Controller",
    subject: "permissions",
    code: "permission",
    ...verdict,
  });
  const required = [...requiredPermissions(namespace), ...foreignSecretPermissions(view)];

  const known = accountName ?? (await findAccount(view));
  let account = `${namespace}:${known ?? SHIPPED_ACCOUNT}`;
  const groups = ["system:authenticated", "system:serviceaccounts", `system:serviceaccounts:${namespace}`];
  const subject = { user: `system:serviceaccount:${account}`, groups };
  let missing = await findMissing(client, required, UNINTERRUPTED, subject).catch(tolerate(403));
  if (!missing && !accountName && caller.serviceAccount?.startsWith(`${namespace}:`)) {
    account = caller.serviceAccount;
    missing = await findMissing(client, required, UNINTERRUPTED);
  }
  if (!missing) {
    const fix = "Run doctor as the cluster's administrator, or in the controller's pod.";
    return [entry(unchecked(`you may not review the permissions of service account ${account}`, fix))];
  }
  if (missing.length === 0) return [entry(ok(`service account ${account} has all ${required.length}`))];
  if (missing.length === required.length) {
    const fix = "Apply the shipped RBAC. If the controller runs as another account, name it with --service-account.";
    // A controller that renews its Lease has some rights, so it cannot be running as the account that was guessed.
    const verdict = !known && leader.status === "ok" ? unchecked : problem;
    return [entry(verdict(`service account ${account} has none of the ${required.length} that it needs`, fix))];
  }
  return missing.map(({ verb, ...target }) => {
    const action = `${describeAction(verb, target)}${target.name ? ` (${target.name})` : ""}`;
    return entry(problem(`service account ${account} may not ${action}`, missingPermission(verb, target).fix));
  });
}

/** Credentials outside the storage namespace need a Role where they are. */
function foreignSecretPermissions(view: ClusterView): Permission[] {
  const foreign = view.ownClasses
    .flatMap(({ location }) => location?.endpoint.secret ?? [])
    .filter(({ namespace }) => namespace !== view.namespace);
  return [...new Map(foreign.map((secret) => [keyOf(secret), secret])).values()].flatMap((secret) =>
    ["list", "watch"].map((verb) => ({ verb, resource: SECRETS, ...secret })),
  );
}

/** The service account of the leader's pod, or if no pod has ever led, of one with the controller's labels. */
async function findAccount(view: ClusterView): Promise<string | undefined> {
  const { client, namespace, names, leases } = view;
  const name = leases.get(`${namespace}/${names.lease}`)?.holder;
  const leader = name
    ? await client.get<V1Pod>({ resource: PODS, namespace, name }).catch(tolerate(400, 403))
    : undefined;
  return (leader ?? (await ownPods(view, "controller"))?.[0])?.spec?.serviceAccountName;
}
