/** Heketi's clock, as far as the Date headers of its replies show it. */
export class ServerClock {
  #aheadMs = 0;

  /** Epoch milliseconds. */
  now(): number {
    return Date.now() + this.#aheadMs;
  }

  get aheadMs(): number {
    return this.#aheadMs;
  }

  /**
   * A Date is cut to whole seconds and was written some time during the exchange, so it only bounds the offset.
   * Moving no further than the bounds demand keeps the estimate exact when both clocks are right.
   */
  observe(date: number, sentAt: number): void {
    this.#aheadMs = Math.min(Math.max(this.#aheadMs, date - Date.now()), date + 999 - sentAt);
  }
}

/** A deadline as a token's `exp`. Heketi accepts the token to the end of that second. */
export function expiryOf(deadline: number): number {
  return Math.floor(deadline / 1000);
}

/** The first moment at which Heketi refuses a token that carries this deadline. */
export function refusedFrom(deadline: number): number {
  return (expiryOf(deadline) + 1) * 1000;
}
