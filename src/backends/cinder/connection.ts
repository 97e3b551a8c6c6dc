// What a Secret says about a cloud, checked and in the form that Keystone takes.
import { basename } from "node:path";
import { clean, parseBoolean } from "../../base/text.ts";
import type { Credentials } from "../backend-type.ts";
import { readCa, readInsecure, type TlsSettings } from "../shared/tls.ts";
import { readCloudFiles, spelling, unusable, type CloudSettings, type Setting } from "./cloud-files.ts";

export interface Connection {
  /** Keystone's address, up to and including `/v3`. */
  authUrl: string;
  /** The `auth` of Keystone's request for a token. */
  auth: { identity: { methods: [string]; password?: object; application_credential?: object }; scope?: object };
  /** The password or the application credential's secret, which is in `auth` too. */
  secret: string;
  region?: string;
  /** Which of a service's addresses to take: public, internal or admin. */
  audience: string;
  tls: TlsSettings;
  /** The operator says that a server in any zone can take any volume. */
  attachesAcrossZones?: boolean;
}

export function readConnection(credentials: Credentials, cloud: string | undefined): Connection {
  const typed = readCloudFiles(credentials, cloud);
  // Quotes and spaces can be part of a password, and trying it both ways would count towards a lockout.
  const { credentialSecret } = typed;
  const password = (typed.trustId && typed.trusteePassword) || typed.password;
  const cleaned = Object.fromEntries(Object.entries(typed).map(([key, value]) => [key, clean(value) || undefined]));
  const settings: CloudSettings = { ...cleaned, password, credentialSecret };

  // The CA file's path was valid only in the old driver's pod, but the Secret often has a key with the file's name.
  const caKey = ["ca.crt", basename(settings.caFile ?? "")].find((key) => Object.hasOwn(credentials, key));
  return {
    authUrl: readAuthUrl(required(settings, "authUrl")),
    ...(credentialSecret ? byCredential(settings, credentialSecret) : byPassword(settings)),
    region: settings.region,
    audience: settings.audience?.toLowerCase().replace(/url$/, "") ?? "public",
    attachesAcrossZones: parseBoolean(settings.ignoreVolumeZone ?? ""),
    tls: {
      ca: caKey && readCa(credentials[caKey], `the Secret's key ${caKey}`),
      insecure: readInsecure(settings.insecure, `the Secret's ${spelling("insecure")}`),
    },
  };
}

type Login = Pick<Connection, "auth" | "secret">;

/** An application credential belongs to one project, and Keystone rejects it if a scope comes with it. */
function byCredential(settings: CloudSettings, secret: string): Login {
  const { credentialId: id, credentialName: name } = settings;
  const which = !id && name ? { name, user: userOf(settings) } : { id: required(settings, "credentialId") };
  const identity = { application_credential: { ...which, secret } };
  return { auth: { identity: { methods: ["application_credential"], ...identity } }, secret };
}

function byPassword(settings: CloudSettings): Login {
  const isCredentialMeant = !settings.password && (settings.credentialId ?? settings.credentialName);
  const password = required(settings, isCredentialMeant ? "credentialSecret" : "password");
  const identity = { password: { user: { ...userOf(settings), password } } };
  return { auth: { identity: { methods: ["password"], ...identity }, scope: scopeOf(settings) }, secret: password };
}

function userOf(settings: CloudSettings): object {
  const id = (settings.trustId && settings.trusteeId) || settings.userId;
  if (id) return { id };
  return { name: required(settings, "userName"), domain: domainOf(settings, "user") };
}

/** With no project named, Keystone takes the user's default one, if there is one. */
function scopeOf(settings: CloudSettings): object | undefined {
  const { trustId, projectId, projectName } = settings;
  if (trustId) return { "OS-TRUST:trust": { id: trustId } };
  if (projectId) return { project: { id: projectId } };
  return projectName ? { project: { name: projectName, domain: domainOf(settings, "project") } } : undefined;
}

function domainOf(settings: CloudSettings, of: "user" | "project"): object {
  const other = of === "user" ? "project" : "user";
  const candidates = [
    [settings[`${of}DomainId`], settings[`${of}DomainName`]],
    [settings.domainId, settings.domainName],
    [settings[`${other}DomainId`], settings[`${other}DomainName`]],
  ];
  const [id, name] = candidates.find((pair) => pair.some(Boolean)) ?? ["default"];
  return id ? { id } : { name };
}

/** The address is never quoted, since it may hold a password. */
function readAuthUrl(typed: string): string {
  const text = typed.includes("://") ? typed : `https://${typed}`;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password) {
    throw unusable(
      `the Secret's ${spelling("authUrl")} is not a plain HTTP or HTTPS address`,
      "Set it to an address such as https://keystone.example.org:5000/v3, with no user or password in it.",
    );
  }
  return `${url.origin}${url.pathname.replace(/(\/v(3|2\.0)(\/auth\/tokens)?)?\/*$/i, "")}/v3`;
}

function required(settings: CloudSettings, setting: Setting): string {
  const value = settings[setting];
  if (value) return value;
  throw unusable(
    `the Secret's login has no ${spelling(setting)}`,
    "It needs Keystone's address, and either an application credential's id and secret, or a user, password and project.",
  );
}
