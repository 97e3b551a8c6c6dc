import { Failure } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import type { Credentials, Endpoint } from "../backend-type.ts";
import { readCa, readInsecure } from "../shared/tls.ts";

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
    throw new Failure("Credentials", `${source} has no value for "${KEY}" (its keys: ${found})`, {
      fix: `Put Heketi's admin key in "${KEY}".`,
    });
  }
  const insecure = readInsecure(skip, `"${INSECURE_KEY}" in ${source}`);
  return { user, key, ca: readCa(ca, `"${CA_KEY}" in ${source}`), insecure, source };
}
