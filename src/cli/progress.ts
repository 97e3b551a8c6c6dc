import { excerpt } from "../base/text.ts";

const LONGEST_LOG_LINE = 4_000;
/** Where stderr is a log, work that is quick leaves no line, and long work one this often. */
const LOG_PERIOD_MS = 2_000;

/** What a tool is doing, on stderr. */
export class Progress {
  #message = "";
  #logged = "";
  readonly #timer = process.stderr.isTTY ? undefined : setInterval(() => this.#log(), LOG_PERIOD_MS).unref();

  readonly show = (message: string): void => {
    this.#message = excerpt(message, process.stderr.isTTY ? (process.stderr.columns || 80) - 1 : LONGEST_LOG_LINE);
    if (process.stderr.isTTY) process.stderr.write(`\r\x1b[K${this.#message}`);
  };

  end(): void {
    clearInterval(this.#timer);
    this.show("");
  }

  #log(): void {
    if (this.#message !== this.#logged) console.error((this.#logged = this.#message));
  }
}
