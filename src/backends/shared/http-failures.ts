// Failures for requests that got no reply, or none from the API itself.
import { Failure, messageOf, type Outcome } from "../../base/failure.ts";
import { BodyTooLarge } from "../../base/http-body.ts";
import { MIB } from "../../base/quantity.ts";
import { WRONG_THUMBPRINT } from "./tls.ts";

export const MAX_REPLY_BYTES = 16 * MIB;

export class ReplyTooLarge extends Failure {}

export interface HttpReply {
  status: number;
  headers: Readonly<Record<string, string | undefined>>;
  text: string;
}

/** Makes a server's words safe to show: short, and without a password or a token. */
export type Quote = (text: string) => string;

export interface Server {
  /** The back end's name in messages, such as `Heketi`. */
  product: string;
  origin: string;
  /** Where the user sets the address and the CA. */
  addressSetting: string;
  caSetting: string;
}

/** Nothing was sent, so the outcome is known. */
export function noConnection(server: Server, error: unknown, timedOut: boolean, proxy?: string): Failure {
  const { product, origin, addressSetting, caSetting } = server;
  const { code = "" } = error as NodeJS.ErrnoException;
  const route = proxy ? `${origin} through proxy ${proxy}` : origin;
  const cause = `cannot connect to ${product} at ${route}: ${timedOut ? "timed out" : messageOf(error) || code}`;
  if (code === "ERR_TLS_CERT_ALTNAME_INVALID") {
    return new Failure("Certificate", cause, {
      fix: `The certificate is for another host name. Use one that it lists in ${addressSetting}, or reissue it.`,
    });
  }
  if (code === WRONG_THUMBPRINT) {
    return new Failure("Certificate", `${cause}, not the one that is set`, {
      fix: `If ${product}'s certificate was replaced, confirm the new thumbprint there and set it in place of the old.`,
    });
  }
  if (code === "CERT_HAS_EXPIRED" || code === "CERT_NOT_YET_VALID") {
    return new Failure("Certificate", cause, { fix: `Renew ${product}'s certificate, or correct the clocks.` });
  }
  if (/CERT|ISSUER|SIGNATURE/.test(code)) {
    return new Failure("Certificate", cause, {
      fix: `The certificate is not trusted. Put the CA that signed it in ${caSetting}.`,
    });
  }
  if (code === "EPROTO") {
    return new Failure("Unreachable", `${product} at ${origin} does not speak TLS`, {
      fix: `Check the scheme and port in ${addressSetting}.`,
    });
  }
  const fix = proxy
    ? `Check the proxy's address and login, and that it may reach ${product}. Or add ${product}'s host to NO_PROXY.`
    : `Check ${addressSetting}, and that ${product} is running.`;
  return new Failure("Unreachable", cause, { fix });
}

/** This counts as an outage, because no request of any kind is sent until the Retry-After has passed. */
export function toldToWait({ product, origin }: Server, status: number, retryAfterMs: number): Failure {
  return new Failure("Unreachable", `${product} at ${origin} answered ${status}, and its Retry-After has not passed`, {
    fix: `Stowage waits as it was asked. If this lasts, check ${product}'s health and its rate limits.`,
    retryAfterMs,
  });
}

export function brokenExchange(
  server: Server,
  error: unknown,
  operation: string,
  timedOutAfterMs: number | undefined,
  outcome: Outcome,
): Failure {
  const { product, origin, addressSetting } = server;
  const fix = `Check ${addressSetting}, ${product}'s health and any proxy in front of it.`;
  const failure = (code: Failure["code"], what: string): Failure =>
    new Failure(code, `${product} at ${origin} ${what}`, { fix, outcome });
  if (timedOutAfterMs)
    return failure("Timeout", `did not finish answering ${operation} in ${timedOutAfterMs / 1000} s`);
  if (error instanceof BodyTooLarge) {
    const cause = `${product} at ${origin} answered ${operation} with more than ${MAX_REPLY_BYTES / MIB} MiB`;
    return new ReplyTooLarge("BadReply", cause, { fix, outcome });
  }
  return failure("Unreachable", `broke off ${operation}: ${messageOf(error)}`);
}

/** For a reply that did not come from the API itself, such as a proxy's page. `address` says where that is set. */
export function strayReply(
  { product, address }: { product: string; address: string },
  operation: string,
  { status, headers, text }: HttpReply,
  quote: Quote,
): Failure {
  const words = quote(headers.location ? `redirect to ${headers.location.split("?")[0]}` : text);
  const message = `${product} answered ${operation} with an unexpected HTTP ${status}${words && ` (${words})`}`;
  return new Failure(status === 429 ? "Busy" : status < 500 ? "BadReply" : "Unreachable", message, {
    fix: `Check that ${product} is running, ${address}, and any proxy in front of it.`,
    outcome: status >= 300 && status < 500 ? "known" : "unknown",
  });
}

/** A server may echo a secret as it was sent, so each is also hidden in its XML, form, URL and JSON spellings. */
export function hideSecrets(text: string, secrets: readonly (string | undefined)[]): string {
  const spellingsOf = (secret: string): string[] => [
    secret.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;"),
    new URLSearchParams({ "": secret }).toString().slice(1),
    encodeURIComponent(secret),
    JSON.stringify(secret).slice(1, -1),
    secret,
  ];
  const spellings = secrets.flatMap((secret) => (secret ? spellingsOf(secret) : []));
  return spellings.reduce((rest, spelling) => rest.replaceAll(spelling, "***"), text);
}
