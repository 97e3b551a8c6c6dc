import { status } from "@grpc/grpc-js";
import { Failure, type FailureCode } from "../../base/failure.ts";

const STATUS_OF: Record<FailureCode, status> = {
  InvalidInput: status.INVALID_ARGUMENT,
  Credentials: status.UNAUTHENTICATED,
  Permission: status.PERMISSION_DENIED,
  Unreachable: status.UNAVAILABLE,
  Certificate: status.UNAVAILABLE,
  Timeout: status.DEADLINE_EXCEEDED,
  Busy: status.UNAVAILABLE,
  NoSpace: status.RESOURCE_EXHAUSTED,
  NotFound: status.NOT_FOUND,
  InUse: status.FAILED_PRECONDITION,
  NotOwned: status.FAILED_PRECONDITION,
  Conflict: status.ABORTED,
  BadReply: status.INTERNAL,
  // Each call gives FAILED_PRECONDITION one meaning, such as "in use", which orchestrators act on and print.
  Refused: status.INTERNAL,
  Internal: status.INTERNAL,
};

/** A refusal for which CSI prescribes a status of its own. */
export class Refusal extends Failure {
  readonly status: status;

  constructor(name: keyof typeof status, message: string, fix: string) {
    super("Refused", message, { fix });
    this.status = status[name];
  }
}

export function statusOf(failure: Failure): status {
  if (failure instanceof Refusal) return failure.status;
  // Orchestrators take most statuses to mean that nothing happened, and then never clean up.
  if (failure.outcome !== "known" && failure.code !== "Timeout") return status.UNAVAILABLE;
  return STATUS_OF[failure.code];
}
