// The lines of `stowage doctor` that every back end has.
import { Failure, onlyFailure, type FailureCode } from "../../base/failure.ts";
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

/** For `.catch()`: makes a failure the one result of a group of checks. */
export function failingAs(subject: string): (error: unknown) => Check[] {
  return (error) => [failedCheck(subject, onlyFailure(error))];
}

/**
 * Checks the connection, and runs the other checks if it works. `stages` gives the detail of each stage of connecting,
 * in order, as if it had passed. If `probe` fails, the results end at the stage that its failure points to.
 */
export async function checkConnected<T>(
  probe: Promise<T>,
  stages: (answer?: T) => Record<string, string>,
  others: (answer: T) => Promise<Check[]>,
): Promise<Check[]> {
  const answer = await probe.catch(onlyFailure);
  const details = answer instanceof Failure ? stages() : stages(answer);
  const passed = Object.entries(details).map(([subject, detail]) => ({ subject, ok: true, detail }));
  if (!(answer instanceof Failure)) return [...passed, ...(await others(answer))];
  const stage = passed.findLast(({ subject }) => STAGES_OF[answer.code]?.includes(subject));
  return [...passed.slice(0, stage ? passed.indexOf(stage) : 0), failedCheck(stage?.subject ?? "address", answer)];
}

export function checkClock(product: string, aheadMs: number, toleratedMs = 60_000): Check {
  const seconds = Math.round(Math.abs(aheadMs) / 1000);
  const detail = `${product}'s clock is ${seconds} s ${aheadMs < 0 ? "behind" : "ahead of"} this one`;
  return verdict("clock", Math.abs(aheadMs) < toleratedMs, detail, "Run NTP on both hosts.");
}
