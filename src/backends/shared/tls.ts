// Which certificates a back end may present. `setting` says where the user typed a value.
import { X509Certificate } from "node:crypto";
import https from "node:https";
import type { TLSSocket } from "node:tls";
import { Failure } from "../../base/failure.ts";
import { clean, parseBoolean } from "../../base/text.ts";

export interface TlsSettings {
  /** PEM certificates to trust in place of the system's. */
  ca?: string;
  /** The SHA-1 or SHA-256 digest of the one certificate to trust, as `readThumbprint` gives it. */
  thumbprint?: string;
  insecure?: boolean;
}

export const WRONG_THUMBPRINT = "WRONG_THUMBPRINT";

export function createHttpsAgent({ ca, thumbprint, insecure }: TlsSettings, options: https.AgentOptions): https.Agent {
  if (insecure || !thumbprint) return new https.Agent({ ...options, ca, rejectUnauthorized: !insecure });
  // A resumed TLS session shows no certificate to compare, so sessions are not cached.
  const agent = new https.Agent({ ...options, rejectUnauthorized: false, maxCachedSessions: 0 });
  const connect = agent.createConnection.bind(agent);
  agent.createConnection = (...details) => {
    const socket = connect(...details) as TLSSocket;
    // Node makes its own certificate check on this event, before any byte of the request is sent.
    return socket.once("secureConnect", () => {
      const { fingerprint, fingerprint256 } = socket.getPeerCertificate();
      const shown = thumbprint.length === fingerprint?.length ? fingerprint : fingerprint256;
      if (shown === thumbprint) return;
      socket.destroy(
        Object.assign(new Error(`its certificate has the thumbprint ${shown}`), { code: WRONG_THUMBPRINT }),
      );
    });
  };
  return agent;
}

/** Takes either case, with or without colons, and openssl's whole line. */
export function readThumbprint(typed: string | undefined, setting: string): string | undefined {
  const digits = clean(typed ?? "").replace(/^.*=|[\s:]/g, "");
  if (digits === "") return undefined;
  if (/^([\da-f]{40}|[\da-f]{64})$/i.test(digits)) return digits.toUpperCase().replace(/..(?!$)/g, "$&:");
  throw new Failure("Credentials", `${setting} is neither a SHA-1 nor a SHA-256 digest`, {
    fix: "Set it to what openssl x509 -noout -fingerprint -sha256 prints for the server's certificate.",
  });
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
