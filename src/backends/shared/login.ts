import { abortable } from "../../base/async.ts";
import { asFailure, Failure } from "../../base/failure.ts";

const MINUTE_MS = 60_000;
/** User directories commonly lock an account after five failures in a row, so the fifth try waits for a day. */
const PAUSES_AFTER_REJECTION_MS = [MINUTE_MS, 10 * MINUTE_MS, 60 * MINUTE_MS];
const LONGEST_PAUSE_MS = 24 * 60 * MINUTE_MS;
/** Below this count a process that has just started may try at once, so that a restart follows a repair quickly. */
const REJECTIONS_BEFORE_ALL_WAIT = 3;
const PAUSE_AFTER_USELESS_SESSION_MS = 10_000;

/** Ends the advice for a rejected login. */
export const RETRIED_RARELY =
  "While the Secret stays as it is, Stowage retries rarely, so that the account is not locked. If you repair the account on the server, restart Stowage.";

export interface LoginSteps<Session> {
  /** Throws `Credentials` only for a rejection that counts towards a lockout. */
  logIn(): Promise<Session>;
  /** The failure for a server that refuses a session which it has just issued. */
  refusedAtOnce(): Failure;
  /** Whether a session should be replaced before the server refuses it. */
  isNearExpiry?(session: Session): boolean;
}

export interface Rejections {
  count: number;
  /** Epoch milliseconds of the latest. */
  at: number;
}

/** Where every process that has these credentials counts the logins that were rejected in a row. It never throws. */
export interface RejectionLog {
  read(): Promise<Rejections | undefined>;
  write(rejections: Rejections | undefined): Promise<void>;
  /** The command that forgets the count. */
  readonly resetCommand: string;
}

/** The one login that all users of a credential share. */
export class SharedLogin<Session> {
  readonly #steps: LoginSteps<Session>;
  readonly #log?: RejectionLog;
  #session?: Session;
  #accepted?: Session;
  #pending?: Promise<Session>;
  #rejections = 0;
  #pause?: { until: number; failure: Failure };

  constructor(steps: LoginSteps<Session>, log?: RejectionLog) {
    this.#steps = steps;
    this.#log = log;
  }

  /** The live session, if there is one. */
  get current(): Session | undefined {
    return this.#session;
  }

  /**
   * If the session has expired, `send` is repeated with a new one. It is repeated a second time only if that new
   * session has worked for another request. `isExpiry` must be true only for a reply that shows that nothing was done.
   */
  async use<Reply>(
    signal: AbortSignal,
    send: (session: Session) => Promise<Reply>,
    isExpiry: (reply: Reply) => boolean,
  ): Promise<Reply> {
    for (let replays = 0; ; replays++) {
      const session = await this.session(signal);
      const reply = await send(session);
      if (!isExpiry(reply)) {
        this.#accepted = session;
        return reply;
      }
      this.discard(session);
      if (replays < (session === this.#accepted ? 2 : 1)) continue;
      // The server refuses sessions that it has just issued, so more logins would only pile up unused sessions.
      throw this.#pauseFor(PAUSE_AFTER_USELESS_SESSION_MS, this.#steps.refusedAtOnce());
    }
  }

  async session(signal: AbortSignal): Promise<Session> {
    signal.throwIfAborted();
    if (this.#session && this.#steps.isNearExpiry?.(this.#session)) this.#session = undefined;
    if (this.#session) return this.#session;
    if (this.#pause && Date.now() < this.#pause.until) throw this.#pause.failure;
    this.#pending ??= this.#logIn().finally(() => (this.#pending = undefined));
    return abortable(this.#pending, signal);
  }

  /** A session that has been replaced already is ignored, so that many late refusals cause one login. */
  discard(session: Session): void {
    if (this.#session === session) this.#session = undefined;
  }

  async #logIn(): Promise<Session> {
    const shared = await this.#log?.read();
    if (shared && shared.count >= REJECTIONS_BEFORE_ALL_WAIT && Date.now() < shared.at + pauseAfter(shared.count)) {
      const cause = `these credentials were rejected ${shared.count} times in a row, and another try could lock the account`;
      const fix = `Correct the Secret; a change is used at once. After a repair on the server's side: ${this.#log?.resetCommand}`;
      throw this.#pauseFor(PAUSE_AFTER_USELESS_SESSION_MS, new Failure("Credentials", cause, { fix }));
    }
    try {
      const session = await this.#steps.logIn();
      this.#rejections = 0;
      if (shared) await this.#log?.write(undefined);
      return (this.#session = session);
    } catch (error) {
      // The request that needed the login was not sent, so its outcome is known even if the login's is not.
      const failure = asFailure(error).with({ outcome: "known" });
      if (failure.code !== "Credentials") throw failure;
      this.#rejections = Math.max(this.#rejections, shared?.count ?? 0) + 1;
      await this.#log?.write({ count: this.#rejections, at: Date.now() });
      throw this.#pauseFor(pauseAfter(this.#rejections), failure);
    }
  }

  #pauseFor(ms: number, failure: Failure): Failure {
    this.#pause = { until: Date.now() + ms, failure };
    return failure;
  }
}

function pauseAfter(rejections: number): number {
  return PAUSES_AFTER_REJECTION_MS[rejections - 1] ?? LONGEST_PAUSE_MS;
}
