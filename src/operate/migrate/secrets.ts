// The Secret that a class needs once Stowage serves it, and whether its contents would do.
import type { V1Secret } from "@kubernetes/client-node";
import type { Credentials, SecretName } from "../../backends/backend-type.ts";
import { UNINTERRUPTED } from "../../base/async.ts";
import { missingSecret } from "../../cluster/credentials.ts";
import { failed, isFailure, ok, outcomeOf, problem, type Finding } from "../../cluster/findings.ts";
import { probeClass } from "../../cluster/probe.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { keyOf, type Wire } from "../../kube/objects.ts";
import { SECRETS } from "../../kube/resources.ts";
import { decodeSecret } from "../../records/secret.ts";
import type { StorageClass } from "../../records/storage-class.ts";

export interface PlannedSecret {
  wanted: SecretName;
  /** The Secrets outside the storage namespace that the controller has to read for the class. */
  foreign: SecretName[];
  /** What is to be copied. Absent if the Secret is in place already, or if there is none to copy. */
  source?: SecretName;
  credentials?: Credentials;
  findings: Finding[];
}

/** `theirs` is the replaced driver's own Secret. Its type is not ours, so it is read but never used to log in. */
export async function planSecret(
  view: ClusterView,
  { name: className, location, config }: StorageClass,
  theirs: Wire<V1Secret> | undefined,
): Promise<PlannedSecret | undefined> {
  if (!location?.endpoint.secret) return undefined;
  const { backendType: type } = location;
  const resolved = await outcomeOf(view.credentials.resolve(type, location.endpoint, UNINTERRUPTED));
  const endpoint = isFailure(resolved) ? location.endpoint : resolved;
  const wanted = endpoint.secret ?? location.endpoint.secret;
  const foreign = [location.endpoint.secret, wanted].filter(({ namespace }) => namespace !== view.namespace);
  const about = { subject: `Secret ${keyOf(wanted)}`, code: "secret" };

  const present = await view.client.get<V1Secret>({ resource: SECRETS, ...wanted });
  const secret = present ?? theirs;
  if (!secret) {
    const cause = "it does not exist, and no Secret of the driver was found that could be copied";
    return {
      wanted,
      foreign,
      findings: [{ ...about, ...problem(cause, missingSecret(wanted, type.secretKeys, view.names.provisioner).fix) }],
    };
  }
  const credentials = decodeSecret(secret);
  if (present?.type === view.names.provisioner) {
    const probed = isFailure(config) ? [] : await probeClass(view, config);
    const findings = probed
      .filter(({ status }) => status !== "ok")
      .map((finding) => ({ ...finding, subject: `${className}: ${finding.subject}` }));
    return { wanted, foreign, credentials, findings };
  }
  // Opening a back end checks the keys, and makes no request.
  const users = (endpoint.user ? undefined : type.serversIn?.(credentials)) ?? [endpoint.user];
  const opened = await Promise.all(users.map((user) => outcomeOf(type.open({ ...endpoint, user }, credentials))));
  const failure = opened.find(isFailure);
  const verdict = failure ? failed(failure) : ok(`Stowage can read the login in Secret ${keyOf(secret.metadata)}`);
  const source = { namespace: secret.metadata.namespace ?? "", name: secret.metadata.name };
  return { wanted, foreign, source, credentials, findings: [{ ...about, ...verdict }] };
}
