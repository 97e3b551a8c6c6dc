import { abortable } from "../base/async.ts";
import { asFailure, type Failure } from "../base/failure.ts";

const MINUTE_MS = 60_000;
/** Directories commonly lock an account at five failures in a row, so the fifth try comes a day late. */
const PAUSES_AFTER_REJECTION_MS = [MINUTE_MS, 10 * MINUTE_MS, 60 * MINUTE_MS];
const LONGEST_PAUSE_MS = 24 * 60 * MINUTE_MS;
const PAUSE_AFTER_USELESS_SESSION_MS = 10_000;

/** Ends the advice for a rejected login. */
export const RETRIED_RARELY =
  "Unchanged, they are retried rarely, to keep the account from being locked: restart Stowage after a repair on the server's side.";

export interface LoginSteps<Session> {
  /** Throws `Credentials` only for a rejection that counts towards a lockout. */
  logIn(): Promise<Session>;
  /** The failure for a server that refuses a session which it has just issued. */
  refusedAtOnce(): Failure;
}

/** The one login that all users of a credential share. */
export class SharedLogin<Session> {
  readonly #steps: LoginSteps<Session>;
  #session?: Session;
  #accepted?: Session;
  #pending?: Promise<Session>;
  #rejections = 0;
  #pause?: { until: number; failure: Failure };

  constructor(steps: LoginSteps<Session>) {
    this.#steps = steps;
  }

  /** The live session, if there is one. */
  get current(): Session | undefined {
    return this.#session;
  }

  /**
   * Replays `send` with a new session, so that callers never see one expire; twice if the new one has worked for
   * others. `isExpiry` must hold only for a reply that shows that nothing was done.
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
      // More logins would only pile up sessions.
      throw this.#pauseFor(PAUSE_AFTER_USELESS_SESSION_MS, this.#steps.refusedAtOnce());
    }
  }

  async session(signal: AbortSignal): Promise<Session> {
    signal.throwIfAborted();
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
    try {
      this.#session = await this.#steps.logIn();
      this.#rejections = 0;
      return this.#session;
    } catch (error) {
      // Whatever became of the login, the request that needed it was not sent.
      const failure = asFailure(error).with({ outcome: "known" });
      if (failure.code !== "Credentials") throw failure;
      throw this.#pauseFor(PAUSES_AFTER_REJECTION_MS[this.#rejections++] ?? LONGEST_PAUSE_MS, failure);
    }
  }

  #pauseFor(ms: number, failure: Failure): Failure {
    this.#pause = { until: Date.now() + ms, failure };
    return failure;
  }
}
