// Passwords, lock-out and the end of sessions, none of which the simulator has as vCenter does.
import { Refusal } from "./wire.ts";

const LOCK_OUT = { failures: 5, withinMs: 180_000 };
const COOKIE = /(?<=vmware_soap_session="?|<vcSessionCookie>)[\w-]+/;

export class Logins {
  #account;
  #failedAt = [];
  #everLive = new Set();
  live = new Set();
  counts = { accepted: 0, rejected: 0, loggedOut: 0 };
  isLockedOut = false;

  /** `account` has the `username` and `password` that are right at the moment. */
  constructor(account) {
    this.#account = account;
  }

  get cookies() {
    return [...this.#everLive];
  }

  /** The simulator answers a session that it does not know just as it answers an expired one. */
  withoutDeadSession(text) {
    return text.replace(COOKIE, (cookie) => (this.live.has(cookie) ? cookie : "expired"));
  }

  isLive({ headers }) {
    return this.live.has(COOKIE.exec(headers.cookie ?? "")?.[0]);
  }

  async logIn({ userName, password }, forward) {
    if (this.isLockedOut || userName !== this.#account.username || password !== this.#account.password) {
      this.counts.rejected++;
      this.#failedAt = [...this.#failedAt.filter((at) => at > Date.now() - LOCK_OUT.withinMs), Date.now()];
      this.isLockedOut ||= this.#failedAt.length >= LOCK_OUT.failures;
      throw new Refusal("InvalidLogin", "Cannot complete login due to an incorrect user name or password.");
    }
    const reply = await forward();
    if (reply.status !== 200) return reply;
    const [cookie] = COOKIE.exec(reply.headers["set-cookie"][0]);
    this.live.add(cookie);
    this.#everLive.add(cookie);
    this.counts.accepted++;
    const header = `vmware_soap_session="${cookie}"; Path=/; HttpOnly; Secure;`;
    return { ...reply, headers: { ...reply.headers, "set-cookie": header } };
  }

  logOut({ headers }) {
    if (this.live.delete(COOKIE.exec(headers.cookie ?? "")?.[0])) this.counts.loggedOut++;
  }
}
