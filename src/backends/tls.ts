// Which certificates a back end may present. `setting` says where the user typed a value.
import { X509Certificate } from "node:crypto";
import { Failure } from "../base/failure.ts";
import { clean, parseBoolean } from "../base/text.ts";

export interface TlsSettings {
  /** PEM certificates to trust in place of the system's. */
  ca?: string;
  insecure?: boolean;
}

/** TLS would silently trust nothing when given text that is no certificate. */
export function readCa(typed: string | undefined, setting: string): string | undefined {
  const ca = clean(typed ?? "") || undefined;
  try {
    if (ca) void new X509Certificate(ca);
    return ca;
  } catch {
    throw new Failure("Credentials", `${setting} is not a PEM certificate`, {
      fix: "Store the text that starts with -----BEGIN CERTIFICATE-----, not a file name, and do not encode it twice.",
    });
  }
}

export function readInsecure(typed: string | undefined, setting: string): boolean {
  const insecure = parseBoolean(clean(typed ?? "") || "false");
  if (insecure !== undefined) return insecure;
  throw new Failure("Credentials", `${setting} is neither true nor false`, { fix: 'Set it to "true", or remove it.' });
}
