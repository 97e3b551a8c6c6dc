import * as z from "zod/mini";
import { Failure } from "../../base/failure.ts";
import { parseJson } from "../../base/json.ts";
import { clean, excerpt } from "../../base/text.ts";
import { hideSecrets, strayReply } from "../shared/http-failures.ts";
import type { HttpClient, HttpReply } from "../shared/http.ts";
import { RETRIED_RARELY, type LoginSteps } from "../shared/login.ts";
import type { Connection } from "./connection.ts";
import { ENGINE_ADDRESS } from "./replies.ts";

const OPERATION = "POST /sso/oauth/token";
const LOGIN_TIMEOUT_MS = 20_000;
const REMEMBERED_TOKENS = 8;
/** With Keycloak, an outage is also reported as `access_denied`, so only the message tells it from a wrong password. */
const OUTAGE = /cannot be reached|Unable to get token|Connection (refused|reset)|timed out|failed to respond/i;

const Grant = z.object({ access_token: z.string().check(z.regex(/^[!-~]+$/)) });
const Denial = z.object({
  error: z.string(),
  error_code: z.optional(z.string()),
  error_description: z.optional(z.string()),
});

/** Gets the engine's tokens, and keeps them and the password out of messages. */
export class SignOn implements LoginSteps<string> {
  readonly #connection: Connection;
  readonly #http: HttpClient;
  #issued: string[] = [];

  constructor(connection: Connection, http: HttpClient) {
    this.#connection = connection;
    this.#http = http;
  }

  refusedAtOnce(): Failure {
    return new Failure("Permission", "the oVirt engine accepted the sign-on, but its API refuses the token", {
      fix: "Give the Secret's user a role that may log in, and check ENGINE_MAX_USER_SESSIONS and any proxy.",
    });
  }

  readonly quote = (text: string): string => {
    const hidden = hideSecrets(text, [...this.#issued, this.#connection.password]);
    return excerpt(hidden.slice(0, 10_000).replace(/<[^<>]*>/g, " "), 300);
  };

  async logIn(): Promise<string> {
    const reply = await this.#requestToken();
    const grant = reply.status === 200 ? parseJson(Grant, reply.text) : undefined;
    if (!grant) throw this.#failureOf(reply);
    this.#issued = [grant.access_token, ...this.#issued].slice(0, REMEMBERED_TOKENS);
    return grant.access_token;
  }

  #requestToken(): Promise<HttpReply> {
    const { root, username, password } = this.#connection;
    return this.#http.send({
      method: "POST",
      path: `${root}/sso/oauth/token`,
      operation: OPERATION,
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
      const stray = strayReply(ENGINE_ADDRESS, OPERATION, reply, this.quote);
      return stray.with({
        message: `${failed}: ${stray.message}`,
        fix: `${stray.fix} ovirt_url must use the engine's own host name, or one in SSO_ALTERNATE_ENGINE_FQDNS.`,
      });
    }
    const words = denial?.error_description ?? denial?.error ?? reply.text;
    const message = `${failed}: ${this.quote(words) || `HTTP ${reply.status}`}`;
    const isOutage = [denial?.error_code, denial?.error].includes("server_error") || OUTAGE.test(words);
    if (isOutage) return new Failure("Unreachable", message, { fix: "Check the engine and its user directory." });

    const padded = password === clean(password) ? "" : " The stored password has quotes or spaces around it.";
    return new Failure("Credentials", message, {
      fix:
        "Correct ovirt_username (with its profile, as in admin@internal or admin@ovirt@internalsso) and " +
        `ovirt_password in the Secret; a change is used at once.${padded} ${RETRIED_RARELY}`,
    });
  }
}
