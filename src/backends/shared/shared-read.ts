import { setImmediate } from "node:timers/promises";
import { abortable, sleep } from "../../base/async.ts";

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
    const result = this.#rested.then(async () => {
      // Yield once, so that callers whose timers fire on the same tick share this read.
      await setImmediate();
      this.#next = undefined;
      return this.#read(inputs);
    });
    const rest = (): Promise<void> => sleep(this.#restMs);
    this.#rested = result.then(rest, rest);
    return { inputs, result };
  }
}
