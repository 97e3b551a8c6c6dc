import { status } from "@grpc/grpc-js";
import { Failure } from "../../base/failure.ts";
import { GRPC_STATUS } from "../../base/grpc-status.ts";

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
  return status[GRPC_STATUS[failure.code]];
}
