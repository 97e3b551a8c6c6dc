import { Failure, type FailureCode } from "../base/failure.ts";
import { excerpt } from "../base/text.ts";
import { describeAction, type Target } from "./resources.ts";

const CODES: Record<number, FailureCode> = { 401: "Credentials", 404: "NotFound", 409: "Conflict", 429: "Busy" };

/** The API server's refusal of one request. */
export class KubeError extends Failure {
  readonly status: number;
  readonly namespaceIsTerminating: boolean;

  constructor(status: number, serverMessage: string, verb: string, target: Target, retryAfterMs = 0) {
    const forbidden = status === 403 && / cannot (?!impersonate )/.test(serverMessage);
    const isAnonymous = forbidden && serverMessage.includes('User "system:anonymous"');
    const { code, message, fix } = forbidden
      ? (isAnonymous ? notLoggedIn : missingPermission)(verb, target)
      : {
          code: CODES[status] ?? "Refused",
          message: `Kubernetes refused to ${describeAction(verb, target)} (${status}): ${excerpt(serverMessage)}`,
          fix: adviceFor(status, serverMessage),
        };
    // Flow control asks for a second or more.
    super(code, message, {
      fix,
      retryAfterMs: Math.max(retryAfterMs, status === 429 ? 1_000 : 0),
      isRetryAfterFirm: true,
    });
    // A patch that names the uid of an object that has been replaced is refused as an attempt to change the uid.
    this.status = status === 422 && /metadata\.uid: .*immutable/.test(serverMessage) ? 404 : status;
    this.namespaceIsTerminating = status === 403 && serverMessage.includes("being terminated");
  }
}

export function missingPermission(verb: string, target: Target): Failure {
  const role = target.namespace ? `a Role in namespace ${target.namespace}` : "a ClusterRole";
  return new Failure("Permission", `missing permission to ${describeAction(verb, target)}`, {
    fix: `Grant it to Stowage's service account with ${role}; manifests/ has the full set.`,
  });
}

function notLoggedIn(verb: string, target: Target): Failure {
  return new Failure("Credentials", `Kubernetes saw no credential on the request to ${describeAction(verb, target)}`, {
    fix: "Give the context in KUBECONFIG a user with a token, a client certificate that the cluster trusts, or exec.",
  });
}

function adviceFor(status: number, serverMessage: string): string {
  if (status === 401) return "Check the service account's token, or the credentials in KUBECONFIG.";
  if (/impersonat/i.test(serverMessage)) return 'Correct "as" and its related fields in KUBECONFIG, or allow them.';
  const webhook = uncallableWebhook(serverMessage);
  if (webhook) {
    return `Start the server of that webhook. If its program has been removed, delete the configuration that lists ${webhook}: see kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations`;
  }
  if (status === 429 || status >= 500) return "Check the health of the API server and its admission webhooks.";
  if (/exceeded quota|failed quota/.test(serverMessage)) return "Raise that quota, or free some of it.";
  if (/admission webhook|AdmissionPolicy/.test(serverMessage)) return "Make that admission policy or webhook allow it.";
  const field = status === 422 ? / is invalid: \[?([\w.[\]/-]+): /.exec(serverMessage)?.[1] : undefined;
  if (field)
    return `The API server does not take the value of ${field}. Correct it where it comes from: the class, the claim or the back end.`;
  return "See the API server's own words; Stowage cannot tell more, and keeps trying.";
}

/** The admission webhook that the API server says it could not call, if it says so. */
export function uncallableWebhook(message: string): string | undefined {
  return /failed calling webhook "([\w.-]+)"/.exec(message)?.[1];
}

export function hasStatus(error: unknown, ...statuses: number[]): error is KubeError {
  return error instanceof KubeError && statuses.includes(error.status);
}

/** For `.catch()`: turns those statuses into `undefined`. */
export function tolerate(...statuses: number[]): (error: unknown) => undefined {
  return (error) => {
    if (!hasStatus(error, ...statuses)) throw error;
  };
}
