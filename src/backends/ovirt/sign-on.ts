import { parseJson } from "../../base/json.ts";
import * as z from "zod/mini";
import { abortable } from "../../base/async.ts";
import { asFailure, Failure } from "../../base/failure.ts";
import { clean, excerpt } from "../../base/text.ts";
import type { HttpClient, HttpReply } from "../http.ts";
import type { Connection } from "./connection.ts";
import { CHECK_ADDRESS, describeStray } from "./replies.ts";

const MINUTE_MS = 60_000;
/** The engine's own directory locks an account at five failures in a row, so the fifth try comes a day late. */
const PAUSES_AFTER_REJECTION_MS = [MINUTE_MS, 10 * MINUTE_MS, 60 * MINUTE_MS];
const LONGEST_PAUSE_MS = 24 * 60 * MINUTE_MS;
const PAUSE_AFTER_USELESS_TOKEN_MS = 10_000;
const LOGIN_TIMEOUT_MS = 20_000;
const REMEMBERED_TOKENS = 8;
/** Under Keycloak an outage is `access_denied` too, so only its words tell it from a wrong password. */
const OUTAGE = /cannot be reached|Unable to get token|Connection (refused|reset)|timed out|failed to respond/i;

const Grant = z.object({ access_token: z.string().check(z.regex(/^[!-~]+$/)) });
const Denial = z.object({
  error: z.string(),
  error_code: z.optional(z.string()),
  error_description: z.optional(z.string()),
});

/** The one login that all users of a credential share. */
export class SignOn {
  readonly #connection: Connection;
  readonly #http: HttpClient;
  #token?: string;
  #pending?: Promise<string>;
  #issued: string[] = [];
  #rejections = 0;
  #pause?: { until: number; failure: Failure };

  constructor(connection: Connection, http: HttpClient) {
    this.#connection = connection;
    this.#http = http;
  }

  async token(signal: AbortSignal): Promise<string> {
    signal.throwIfAborted();
    if (this.#token) return this.#token;
    if (this.#pause && Date.now() < this.#pause.until) throw this.#pause.failure;
    this.#pending ??= this.#logIn().finally(() => (this.#pending = undefined));
    return abortable(this.#pending, signal);
  }

  /** A token that has been replaced already is ignored, so that many late refusals cause one login. */
  discard(token: string): void {
    if (this.#token === token) this.#token = undefined;
  }

  /** The API refused a token that was just issued. More logins would only pile up sessions. */
  giveUp(token: string): Failure {
    const failure = new Failure("Permission", "the oVirt engine accepted the sign-on, but its API refuses the token", {
      fix: "Give the Secret's user a role that may log in, and check ENGINE_MAX_USER_SESSIONS and any proxy.",
    });
    this.discard(token);
    this.#pause = { until: Date.now() + PAUSE_AFTER_USELESS_TOKEN_MS, failure };
    return failure;
  }

  readonly quote = (text: string): string => {
    const { password } = this.#connection;
    const formEncoded = new URLSearchParams({ "": password }).toString().slice(1);
    const spellings = [password, formEncoded, encodeURIComponent(password), JSON.stringify(password).slice(1, -1)];
    const hidden = [...this.#issued, ...spellings].reduce((rest, secret) => rest.replaceAll(secret, "***"), text);
    return excerpt(hidden.slice(0, 10_000).replace(/<[^<>]*>/g, " "), 300);
  };

  async #logIn(): Promise<string> {
    const reply = await this.#requestToken().catch((error: unknown) => {
      throw asFailure(error).with({ outcome: "known" });
    });
    const grant = reply.status === 200 ? parseJson(Grant, reply.text) : undefined;
    if (!grant) throw this.#failureOf(reply);
    this.#rejections = 0;
    this.#issued = [grant.access_token, ...this.#issued].slice(0, REMEMBERED_TOKENS);
    return (this.#token = grant.access_token);
  }

  #requestToken(): Promise<HttpReply> {
    const { root, username, password } = this.#connection;
    return this.#http.send({
      method: "POST",
      path: `${root}/sso/oauth/token`,
      operation: "POST /sso/oauth/token",
      headers: { Accept: "application/json", "Content-Type": "application/x-www-form-urlencoded; charset=UTF-8" },
      body: new URLSearchParams({ grant_type: "password", scope: "ovirt-app-api", username, password }).toString(),
      timeoutMs: LOGIN_TIMEOUT_MS,
    });
  }

  #failureOf(reply: HttpReply): Failure {
    const { origin, root, password } = this.#connection;
    const failed = `sign-on to the oVirt engine at ${origin}${root} failed`;
    const denial = parseJson(Denial, reply.text);
    if (!denial && reply.status !== 401) {
      return new Failure(
        reply.status >= 500 ? "Unreachable" : "BadReply",
        `${failed}: it answered ${describeStray(reply, this.quote)}`,
        {
          fix: `${CHECK_ADDRESS} It must use the engine's own host name, or one in SSO_ALTERNATE_ENGINE_FQDNS.`,
        },
      );
    }
    const words = denial?.error_description ?? denial?.error ?? reply.text;
    const message = `${failed}: ${this.quote(words) || `HTTP ${reply.status}`}`;
    const isOutage = [denial?.error_code, denial?.error].includes("server_error") || OUTAGE.test(words);
    if (isOutage) return new Failure("Unreachable", message, { fix: "Check the engine and its user directory." });

    const padded = password === clean(password) ? "" : " The stored password has quotes or spaces around it.";
    const failure = new Failure("Credentials", message, {
      fix:
        "Correct ovirt_username (with its profile, as in admin@internal or admin@ovirt@internalsso) and " +
        `ovirt_password in the Secret; a change is used at once.${padded} Unchanged, they are retried rarely, to ` +
        "keep the account from being locked: restart Stowage after a repair on the engine's side.",
    });
    this.#pause = { until: Date.now() + (PAUSES_AFTER_REJECTION_MS[this.#rejections++] ?? LONGEST_PAUSE_MS), failure };
    return failure;
  }
}
