// What every operator's tool returns. docs/tools.md gives its JSON form, which programs rely on.
import { asFailure, Failure } from "../base/failure.ts";

/** Only a `problem` makes a command exit 1. `unchecked` is something that this caller could not look at. */
export type Status = "ok" | "note" | "problem" | "unchecked";

export interface Entry {
  /** The heading that it stands under. */
  group: string;
  subject: string;
  status: Status;
  /** What kind of entry it is, for programs. None is ever renamed. */
  code: string;
  detail: string;
  fix?: string;
  /** Values that a program would otherwise have to pick out of `detail`. */
  facts?: Record<string, string | number | boolean | undefined>;
}

export type Finding = Omit<Entry, "group">;
export type Verdict = Pick<Entry, "status" | "detail" | "fix">;

export const ok = (detail: string): Verdict => ({ status: "ok", detail });
export const note = (detail: string, fix?: string): Verdict => ({ status: "note", detail, fix });
export const problem = (detail: string, fix: string): Verdict => ({ status: "problem", detail, fix });
export const unchecked = (detail: string, fix: string): Verdict => ({ status: "unchecked", detail, fix });
export const failed = ({ message, fix }: Failure): Verdict => problem(message, fix);

/** A controller's next step. Programs read its name in `facts.step`. */
export function next(step: string, verdict: Verdict, needsController = true): Finding {
  return { subject: "next", code: "next", ...verdict, facts: { step, needsController } };
}

/** A failure that a controller has put on an object, split into its cause and fix again. */
export function recorded(explanation: string): Verdict {
  const [cause = "", ...fix] = explanation.split(". Fix: ");
  return { status: "problem", detail: cause, fix: fix.join(". Fix: ") || undefined };
}

/** A tool reports a failure and goes on to its next check. */
export function outcomeOf<T>(work: Promise<T>): Promise<T | Failure> {
  return work.catch(asFailure);
}

export function isFailure(outcome: unknown): outcome is Failure {
  return outcome instanceof Failure;
}

export function count(amount: number, noun: string): string {
  return `${amount} ${noun}${amount === 1 ? "" : "s"}`;
}

export function secondsSince(began: number): string {
  return `${((performance.now() - began) / 1000).toFixed(1)} s`;
}
