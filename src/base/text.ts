import { createHash } from "node:crypto";
import { closest, distance } from "fastest-levenshtein";

/** Drops the white space and the one pair of quotes that shells, .env files and copy-and-paste leave on a value. */
export function clean(typed: string): string {
  return typed
    .trim()
    .replace(/^(["'])(.*)\1$/s, "$2")
    .trim();
}

export function splitList(text: string): string[] {
  return text
    .split(",")
    .map((item) => item.trim())
    .filter(Boolean);
}

export function isUuid(text: string): boolean {
  return /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i.test(text);
}

/** A UUID in lower case; `undefined` for any other text. */
export function parseUuid(text: string): string | undefined {
  return isUuid(text) ? text.toLowerCase() : undefined;
}

/** Whether Kubernetes takes this as the name of a Secret, a claim or a Node: a lower-case DNS subdomain. */
export function isObjectName(text: string): boolean {
  return text.length <= 253 && text.split(".").every((label) => /^[a-z0-9]([-a-z0-9]*[a-z0-9])?$/.test(label));
}

export function parseBoolean(typed: string): boolean | undefined {
  if (/^(true|t|yes|on|1)$/i.test(clean(typed))) return true;
  if (/^(false|f|no|off|0)$/i.test(clean(typed))) return false;
  return undefined;
}

const MOST_SLIPS = 4;

/** The candidate that a typo most likely meant, if one is near enough for that. */
export function nearest(typed: string, candidates: readonly string[]): string | undefined {
  const text = typed.toLowerCase().slice(0, 600);
  const folded = candidates.map((candidate) => candidate.toLowerCase());
  const best = folded.length > 0 ? closest(text, folded) : "";
  const isNear = distance(text, best) <= Math.min(MOST_SLIPS, Math.max(text.length, best.length) / 3);
  return isNear ? candidates[folded.indexOf(best)] : undefined;
}

/** Someone else's text, on one line and short enough to quote in an event. */
export function excerpt(text: string, limit = 400): string {
  const line = text
    .slice(0, limit * 8)
    .replace(/[\s\p{Cc}]+/gu, " ")
    .trim();
  return line.length > limit ? `${line.slice(0, limit - 1)}…` : line;
}

/** A stable hex digest of the parts. Stored names depend on it, so it must never change. */
export function digest(length: number, ...parts: readonly string[]): string {
  return createHash("sha256").update(JSON.stringify(parts)).digest("hex").slice(0, length);
}
