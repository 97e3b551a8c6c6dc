import { Failure, type FailureCode } from "../base/failure.ts";
import { excerpt } from "../base/text.ts";
import { describeAction, type Target } from "./resources.ts";

const CODES: Record<number, FailureCode> = { 401: "Credentials", 404: "NotFound", 409: "Conflict", 429: "Busy" };

/** The API server's refusal of one request. */
export class KubeError extends Failure {
  readonly status: number;
  readonly namespaceIsTerminating: boolean;

  constructor(status: number, serverMessage: string, verb: string, target: Target) {
    const forbidden = status === 403 && serverMessage.includes(" cannot ");
    const { code, message, fix } = forbidden
      ? missingPermission(verb, target)
      : {
          code: CODES[status] ?? "Refused",
          message: `Kubernetes refused to ${describeAction(verb, target)} (${status}): ${excerpt(serverMessage)}`,
          fix: adviceFor(status),
        };
    // Flow control asks for a second or more.
    super(code, message, { fix, retryAfterMs: status === 429 ? 1_000 : 0 });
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

function adviceFor(status: number): string {
  if (status === 401) return "Check the service account's token, or the credentials in KUBECONFIG.";
  if (status === 429 || status >= 500) return "Check the health of the API server and its admission webhooks.";
  return "Check for an admission policy or a quota that rejects it.";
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
