import { X509Certificate } from "node:crypto";
import { Failure } from "../../base/failure.ts";
import { excerpt, parseBoolean } from "../../base/text.ts";
import type { Credentials, Endpoint } from "../backend.ts";

const KEY = "key";
export const CA_KEY = "ca.crt";
const INSECURE_KEY = "insecure-skip-tls-verify";

export interface Login {
  user: string;
  /** Absent when Heketi takes no login. */
  key?: string;
  ca?: string;
  insecure: boolean;
  /** Names the Secret in messages. */
  source: string;
}

export function readLogin({ user = "admin", secret }: Endpoint, credentials: Credentials): Login {
  if (!secret) return { user, insecure: false, source: "a Secret that the class names" };
  const source = `Secret ${secret.namespace}/${secret.name}`;
  const { [CA_KEY]: ca, [INSECURE_KEY]: skip, ...others } = credentials;
  const names = Object.keys(others);
  const key = (others[KEY] ?? (names.length === 1 ? Object.values(others)[0] : undefined))?.trim();
  if (!key) {
    const found = excerpt(Object.keys(credentials).join(", "), 200) || "none";
    throw unusable(`${source} has no value for "${KEY}" (its keys: ${found})`, `Put Heketi's admin key in "${KEY}".`);
  }
  const insecure = skip?.trim() ? parseBoolean(skip) : false;
  if (insecure === undefined) {
    throw unusable(`"${INSECURE_KEY}" in ${source} is neither true nor false`, 'Set it to "true", or remove it.');
  }
  return { user, key, ca: ca?.trim() || undefined, insecure, source };
}

/** TLS would silently trust nothing when given text that is no certificate. */
export function checkCa({ ca, source }: Login): void {
  try {
    if (ca) void new X509Certificate(ca);
  } catch {
    throw unusable(
      `"${CA_KEY}" in ${source} is not a PEM certificate`,
      "Store the text that starts with -----BEGIN CERTIFICATE-----, and take care not to encode it twice.",
    );
  }
}

function unusable(message: string, fix: string): Failure {
  return new Failure("Credentials", message, { fix });
}
