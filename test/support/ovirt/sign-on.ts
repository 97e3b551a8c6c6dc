import { randomBytes } from "node:crypto";
import { json } from "./wire.ts";

const LOCKOUT_AFTER = 5;

export class SignOn {
  logins = { accepted: 0, rejected: 0 };
  /** Every password and token that was ever valid. */
  secrets = [];
  #live = new Set();
  #failuresInARow = 0;
  #engine;

  constructor(engine) {
    this.#engine = engine;
    this.secrets.push(engine.password);
  }

  get isLockedOut() {
    return this.#failuresInARow >= LOCKOUT_AFTER;
  }

  accepts(authorization = "") {
    return this.#engine.mayLogIn && this.#live.has(authorization.replace(/^Bearer /, ""));
  }

  dropTokens() {
    this.#live.clear();
  }

  logIn({ headers, text }) {
    const form = Object.fromEntries(new URLSearchParams(text));
    const refuse = (code, why) =>
      json(
        400,
        form.scope === "ovirt-app-api" ? { error_code: code, error: why } : { error: code, error_description: why },
      );
    if (headers.accept !== "application/json") return refuse("invalid_request", "Missing parameter: 'Accept Header'");
    if (form.grant_type !== "password") return refuse("unsupported_grant_type", "The grant type is not supported.");
    if (form.scope !== "ovirt-app-api") return refuse("invalid_scope", "The requested scope is invalid.");

    const problem = this.#problemWith(form);
    if (problem) {
      this.logins.rejected++;
      return refuse("access_denied", `Cannot authenticate user '${form.username}': ${problem}.`);
    }
    this.#failuresInARow = 0;
    this.logins.accepted++;
    const token = randomBytes(48).toString("base64url");
    this.#live.add(token);
    this.secrets.push(token);
    return json(200, { access_token: token, scope: form.scope, exp: "9223372036854775807", token_type: "bearer" });
  }

  #problemWith({ username = "", password }) {
    const profileOf = (name) => name.slice(name.lastIndexOf("@") + 1);
    const wrong = "Unable to log in. Verify your login information or contact the system administrator";
    if (profileOf(username) !== profileOf(this.#engine.username)) return "No valid profile found in credentials";
    if (username !== this.#engine.username) return wrong;
    if (this.isLockedOut) return "Unable to log in because the user account is disabled or locked";
    if (password === this.#engine.password) return undefined;
    this.#failuresInARow++;
    return wrong;
  }
}
