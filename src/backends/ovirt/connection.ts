import { Failure, invalid } from "../../base/failure.ts";
import { clean } from "../../base/text.ts";
import type { Credentials, Variables } from "../backend-type.ts";
import { readCa, readInsecure } from "../shared/tls.ts";

const MEANING_OF_KEYS = "The Secret needs the keys ovirt_url, ovirt_username and ovirt_password.";

/** What a Secret says about an engine. */
export interface Connection {
  origin: string;
  /** The path up to and including `/ovirt-engine`. */
  root: string;
  username: string;
  password: string;
  ca?: string;
  insecure: boolean;
}

export const VARIABLES: Variables = {
  help: {
    OVIRT_URL: "The engine's address",
    OVIRT_USERNAME: "An administrator, with the profile, as in admin@internal",
    OVIRT_PASSWORD: "That user's password",
    OVIRT_CA_BUNDLE: "The engine's CA, as PEM text",
    OVIRT_INSECURE: "true skips the certificate check",
  },
  read(values, secret) {
    const missing = ["OVIRT_USERNAME", "OVIRT_PASSWORD"].find((variable) => !values[variable]);
    if (missing) throw invalid(`${missing} is not set`, "Set it to that of an engine administrator.");
    const keys = Object.entries(values).map(([variable, value]) => [variable.toLowerCase(), value]);
    return { endpoint: { secret }, credentials: Object.fromEntries(keys), parameters: {} };
  },
};

export function readConnection(credentials: Credentials): Connection {
  const optional = (key: string): string | undefined => clean(credentials[key] ?? "") || undefined;
  const required = (key: string): string => optional(key) ?? refuse(key, "is missing or empty", MEANING_OF_KEYS);

  const address = readAddress(required("ovirt_url"));
  const username = required("ovirt_username");
  // Quotes and spaces can be part of a password, and trying it both ways would count towards the lockout.
  const password = credentials.ovirt_password?.replace(/[\r\n]+$/, "") || required("ovirt_password");
  const ca = readCa(credentials.ovirt_ca_bundle, "the Secret's key ovirt_ca_bundle");
  const insecure = readInsecure(credentials.ovirt_insecure, "the Secret's key ovirt_insecure");
  return { ...address, username, password, ca, insecure };
}

/** Takes a host name, or any address of the engine's API or portal. It is never quoted, since it may hold a password. */
function readAddress(typed: string): Pick<Connection, "origin" | "root"> {
  const text = typed.includes("://") ? typed : `https://${typed}`;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  const fix = "Set it to an address such as https://engine.example.org/ovirt-engine/api.";
  if (!url || !/^https?:$/.test(url.protocol)) refuse("ovirt_url", "is not an HTTP or HTTPS address", fix);
  if (url.username || url.password) refuse("ovirt_url", "holds a user name or a password", fix);
  const prefix = url.pathname.replace(/\/+(ovirt-engine(\/.*)?|api\/*)?$/i, "");
  return { origin: url.origin, root: `${prefix}/ovirt-engine` };
}

function refuse(key: string, problem: string, fix: string): never {
  throw new Failure("Credentials", `the Secret's key ${key} ${problem}`, { fix });
}
