import { abortable, sleep } from "../../base/async.ts";
import type { Call } from "../backend.ts";

/** Soon enough for the event to reach the claim within a second. */
const EXPLAIN_AFTER_MS = 650;

/** Tells the user what `work` is, if it turns out to be slow. */
export async function explained<T>(call: Call, message: string, work: Promise<T>): Promise<T> {
  const timer = setTimeout(() => call.progress?.(message), EXPLAIN_AFTER_MS);
  try {
    return await work;
  } finally {
    clearTimeout(timer);
  }
}

/** The same call, but a message is passed on only when it differs from the last. */
export function withoutRepeats<C extends Call>(call: C): C {
  let last: string | undefined;
  const progress = (message: string): void => {
    if (message !== last) call.progress?.((last = message));
  };
  return { ...call, progress };
}

interface Run<Input, Result> {
  inputs: Input[];
  result: Promise<Result>;
}

/** A read that many callers share. Each gets a result that was begun after it asked, so none is stale. */
export class SharedRead<Result, Input = void> {
  readonly #read: (inputs: readonly Input[]) => Promise<Result>;
  readonly #restMs: number;
  #rested: Promise<unknown> = Promise.resolve();
  #next: Run<Input, Result> | undefined;

  constructor(restMs: number, read: (inputs: readonly Input[]) => Promise<Result>) {
    this.#restMs = restMs;
    this.#read = read;
  }

  get(input: Input, signal: AbortSignal): Promise<Result> {
    this.#next ??= this.#schedule();
    this.#next.inputs.push(input);
    return abortable(this.#next.result, signal);
  }

  #schedule(): Run<Input, Result> {
    const inputs: Input[] = [];
    const result = this.#rested.then(() => {
      this.#next = undefined;
      return this.#read(inputs);
    });
    const rest = (): Promise<void> => sleep(this.#restMs);
    this.#rested = result.then(rest, rest);
    return { inputs, result };
  }
}
