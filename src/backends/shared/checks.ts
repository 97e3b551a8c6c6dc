// The lines of `stowage doctor` that every back end has.
import type { Failure, FailureCode } from "../../base/failure.ts";
import type { Check } from "../backend.ts";

/** The stages of connecting that a failure points to. Any other failure is the address's. */
const STAGES_OF: Partial<Record<FailureCode, readonly string[]>> = {
  Certificate: ["certificate"],
  Credentials: ["login"],
  Permission: ["login", "rights"],
};

export function verdict(subject: string, ok: boolean, detail: string, fix: string): Check {
  return ok ? { subject, ok, detail } : { subject, ok, detail, fix };
}

export function failedCheck(subject: string, { message, fix }: Failure): Check {
  return verdict(subject, false, message, fix);
}

/** Takes each check's detail by its subject. */
export function passedChecks(details: Readonly<Record<string, string>>): Check[] {
  return Object.entries(details).map(([subject, detail]) => ({ subject, ok: true, detail }));
}

/** The stages of connecting, given in order as if all had passed, up to the one that failed. */
export function stagesUntil(failure: Failure, passed: readonly Check[]): Check[] {
  const stage = passed.findLast(({ subject }) => STAGES_OF[failure.code]?.includes(subject));
  return [...passed.slice(0, stage ? passed.indexOf(stage) : 0), failedCheck(stage?.subject ?? "address", failure)];
}
