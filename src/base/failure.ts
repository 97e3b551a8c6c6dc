/** Why a step failed. It labels the failure metric and selects the gRPC status. */
export type FailureCode =
  | "InvalidInput"
  | "Credentials"
  | "Permission"
  | "Unreachable"
  | "Certificate"
  | "Timeout"
  | "Busy"
  | "NoSpace"
  | "NodeFull"
  | "NotFound"
  | "InUse"
  | "NotOwned"
  | "Conflict"
  | "BadReply"
  | "Refused"
  | "Internal";

/**
 * What a failed change left behind.
 * - `known`: nothing changed, and nothing will.
 * - `unknown`: it may have worked, and the request may still arrive until its deadline.
 * - `unknown-delivered`: it may have worked, but the request has arrived, so its deadline need not be waited out.
 */
export type Outcome = "known" | "unknown" | "unknown-delivered";

export interface FailureDetails {
  /** What the operator should change or check, as a sentence. */
  fix: string;
  outcome?: Outcome;
  /** The least wait before a retry, for failures that cost something each time. */
  retryAfterMs?: number;
  /** The API server asked for that wait, so no change to an object cuts it short. */
  isRetryAfterFirm?: boolean;
}

/**
 * The one error type. Events, gRPC statuses, logs and `doctor` all print it, so it never holds a secret, and it
 * keeps no `cause`: an HTTP library's error carries the request's credentials.
 */
export class Failure extends Error {
  override readonly name = "Failure";
  readonly code: FailureCode;
  readonly fix: string;
  readonly outcome: Outcome;
  readonly retryAfterMs: number;
  readonly isRetryAfterFirm: boolean;

  constructor(code: FailureCode, message: string, details: FailureDetails) {
    super(message);
    const { fix, outcome = "known", retryAfterMs = 0, isRetryAfterFirm = false } = details;
    this.code = code;
    this.fix = fix;
    this.outcome = outcome;
    this.retryAfterMs = retryAfterMs;
    this.isRetryAfterFirm = isRetryAfterFirm;
  }

  /** Cause and fix on one line. */
  get explanation(): string {
    return `${this.message.replace(/[.\s]+$/, "")}. Fix: ${this.fix}`;
  }

  with(changes: Partial<FailureDetails> & { message?: string }): Failure {
    const { code, message, fix, outcome, retryAfterMs, isRetryAfterFirm } = this;
    return new Failure(code, changes.message ?? message, { fix, outcome, retryAfterMs, isRetryAfterFirm, ...changes });
  }
}

/** Whether the server as a whole is out of reach, rather than one request refused. */
export function isOutage({ code }: Failure): boolean {
  return code === "Unreachable" || code === "Timeout" || code === "Certificate";
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** An error that nobody classified could have struck anywhere, so its outcome is unknown. */
export function asFailure(error: unknown): Failure {
  if (error instanceof Failure) return error;
  return new Failure("Internal", `internal error: ${messageOf(error)}`, {
    fix: "Stowage retries by itself. If this lasts, report it as a bug with the pod's log.",
    outcome: "unknown",
  });
}

export function invalid(message: string, fix: string): Failure {
  return new Failure("InvalidInput", message, { fix });
}

/** For `.catch()`: makes a `Failure` a result, and lets a bug or an abort through. */
export function onlyFailure(error: unknown): Failure {
  if (error instanceof Failure) return error;
  throw error;
}
