import { abortable } from "../../base/async.ts";
import { Failure, isOutage } from "../../base/failure.ts";

/** How long a good reply shows that the address and the login work. */
const HEALTHY_FOR_MS = 10_000;
/** How long the failure of a probe is reused before another probe is sent. */
const FAILED_FOR_MS = 250;

/** Whether a back end answers and accepts the login, going by its recent replies. */
export class Health<T> {
  readonly #probe: () => Promise<T>;
  #current?: Promise<T>;
  #healthyUntil = 0;

  constructor(probe: () => Promise<T>) {
    this.#probe = probe;
  }

  /** Makes no request while recent ones have worked. */
  async require(signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    if (performance.now() >= this.#healthyUntil) await this.probe(signal);
  }

  /** Callers that ask at the same time share one probe. */
  probe(signal: AbortSignal): Promise<T> {
    if (!this.#current) {
      const forget = (): void => (this.#current = undefined);
      this.#current = this.#probe();
      this.#current.then(forget, () => setTimeout(forget, FAILED_FOR_MS).unref());
    }
    return abortable(this.#current, signal);
  }

  succeeded(): void {
    this.#healthyUntil = performance.now() + HEALTHY_FOR_MS;
  }

  failed(): void {
    this.#healthyUntil = 0;
  }

  /** Returns the error. If it shows that the server is out of reach, the next `require` probes again. */
  noted<E>(error: E): E {
    if (error instanceof Failure && (isOutage(error) || error.code === "BadReply")) this.failed();
    return error;
  }
}
