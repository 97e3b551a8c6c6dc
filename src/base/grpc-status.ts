import type { FailureCode } from "./failure.ts";

/** CSI answers with these, and Kubernetes' own objects carry some of them too. */
export const GRPC_STATUS = {
  InvalidInput: "INVALID_ARGUMENT",
  Credentials: "UNAUTHENTICATED",
  Permission: "PERMISSION_DENIED",
  Unreachable: "UNAVAILABLE",
  Certificate: "UNAVAILABLE",
  Timeout: "DEADLINE_EXCEEDED",
  Busy: "UNAVAILABLE",
  NoSpace: "RESOURCE_EXHAUSTED",
  NodeFull: "RESOURCE_EXHAUSTED",
  NotFound: "NOT_FOUND",
  InUse: "FAILED_PRECONDITION",
  NotOwned: "FAILED_PRECONDITION",
  Conflict: "ABORTED",
  BadReply: "INTERNAL",
  // Each call gives FAILED_PRECONDITION one meaning, such as "in use", which orchestrators act on and print.
  Refused: "INTERNAL",
  Internal: "INTERNAL",
} as const satisfies Record<FailureCode, string>;

/** The status as Go prints it, such as `InvalidArgument`. */
export function grpcReasonOf(code: FailureCode): string {
  return GRPC_STATUS[code].toLowerCase().replace(/(?:^|_)(.)/g, (_, letter: string) => letter.toUpperCase());
}
