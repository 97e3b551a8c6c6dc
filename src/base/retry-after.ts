import type { IncomingHttpHeaders } from "node:http";

/** A mistyped header on a load balancer must not stop all work until the next restart. */
const LONGEST_MS = 300_000;

/** The wait that a reply asks for, or 0. A date is read against the reply's own, since our clock may differ. */
export function retryAfterMs({ "retry-after": asked = "", date = "" }: IncomingHttpHeaders): number {
  const ms = /^[\d.]+$/.test(asked) ? Number(asked) * 1000 : Date.parse(asked) - (Date.parse(date) || Date.now());
  return ms > 0 ? Math.min(ms, LONGEST_MS) : 0;
}
