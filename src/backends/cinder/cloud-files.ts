// Reads cloud.conf and clouds.yaml, which say the same things under different keys.
import { LineCounter, parseDocument } from "yaml";
import * as z from "zod/mini";
import { Failure } from "../../base/failure.ts";
import { excerpt, parseBoolean } from "../../base/text.ts";
import type { Credentials } from "../backend-type.ts";
import { readGcfg } from "../shared/gcfg.ts";

/** Each setting's key in cloud.conf, and then its keys in clouds.yaml. */
const KEYS = {
  authUrl: ["auth-url", "auth_url"],
  userId: ["user-id", "user_id", "userid"],
  userName: ["username", "username", "user_name"],
  password: ["password", "password"],
  projectId: ["tenant-id", "project_id", "tenant_id"],
  projectName: ["tenant-name", "project_name", "tenant_name"],
  domainId: ["domain-id", "domain_id", "default_domain", "default_domain_id"],
  domainName: ["domain-name", "domain_name", "default_domain_name"],
  userDomainId: ["user-domain-id", "user_domain_id"],
  userDomainName: ["user-domain-name", "user_domain_name"],
  projectDomainId: ["tenant-domain-id", "project_domain_id"],
  projectDomainName: ["tenant-domain-name", "project_domain_name"],
  trustId: ["trust-id", "trust_id"],
  trusteeId: ["trustee-id", "trustee_id"],
  trusteePassword: ["trustee-password", "trustee_password"],
  credentialId: ["application-credential-id", "application_credential_id"],
  credentialName: ["application-credential-name", "application_credential_name"],
  credentialSecret: ["application-credential-secret", "application_credential_secret"],
  region: ["region", "region_name"],
  audience: ["os-endpoint-type", "interface", "endpoint_type"],
  caFile: ["ca-file", "cacert"],
  insecure: ["tls-insecure", "insecure"],
} as const;

export type Setting = keyof typeof KEYS;
export type CloudSettings = Partial<Record<Setting | "ignoreVolumeZone", string>>;

const MOST_CHARACTERS = 2 ** 18;

const Mapping = z.record(z.string(), z.unknown());
const CloudsYaml = z.object({ clouds: Mapping });

/** How the user would write a setting. */
export function spelling(setting: Setting): string {
  const [inConf, inYaml] = KEYS[setting];
  return inConf === inYaml ? inConf : `${inConf} (in clouds.yaml, ${inYaml})`;
}

/** `cloud` picks one of several logins. */
export function readCloudFiles(secret: Credentials, cloud: string | undefined): CloudSettings {
  const [conf, yaml] = [secret["cloud.conf"]?.trim(), secret["clouds.yaml"]?.trim()];
  if (!conf && yaml) return readCloudsYaml(yaml, cloud);
  if (!conf) {
    const keys = excerpt(Object.keys(secret).join(", "), 200) || "none";
    throw unusable(
      `the Secret has nothing under the key cloud.conf or clouds.yaml; its keys are: ${keys}`,
      "Create it with --from-file=cloud.conf=FILE or --from-file=clouds.yaml=FILE.",
    );
  }

  const sections = readGcfg(conf, "the Secret's cloud.conf");
  const ignoreVolumeZone = sections.find(({ name }) => name === "blockstorage")?.values.get("ignore-volume-az");
  return { ...readLogin(sections, yaml, cloud), ...(ignoreVolumeZone && { ignoreVolumeZone }) };
}

function readLogin(
  sections: ReturnType<typeof readGcfg>,
  yaml: string | undefined,
  cloud: string | undefined,
): CloudSettings {
  const logins = sections.filter(({ name }) => name === "global");
  const names = logins.map(({ subsection }) => subsection);
  const values = logins.find(({ subsection }) => subsection === (cloud ?? theOnly(names) ?? ""))?.values;
  if (!values) {
    if (yaml) return readCloudsYaml(yaml, cloud);
    if (logins.length === 0) throw unusable("cloud.conf has no [Global] section", "Put the login under that heading.");
    throw noSuchCloud("cloud.conf", cloud, names);
  }
  const settings = settingsFrom(([key]) => values.get(key));
  if (!parseBoolean(values.get("use-clouds") ?? "")) return settings;
  if (yaml) return { ...readCloudsYaml(yaml, values.get("cloud") || undefined), ...settings };
  throw unusable("cloud.conf says use-clouds, but the Secret has no key clouds.yaml", "Add that file to the Secret.");
}

function readCloudsYaml(text: string, cloud: string | undefined): CloudSettings {
  const { clouds } = parseCloudsYaml(text);
  const names = Object.keys(clouds);
  const entry = Mapping.safeParse(clouds[cloud ?? theOnly(names) ?? ""]).data;
  if (!entry) throw noSuchCloud("clouds.yaml", cloud, names);
  // OpenStack's own clients accept a key both inside and outside `auth`, and with - in place of _.
  const pairs = Object.entries({ ...entry, ...Mapping.safeParse(entry.auth).data });
  const values = new Map(pairs.map(([key, value]) => [key.trim().toLowerCase().replaceAll("-", "_"), value]));
  if (parseBoolean(String(values.get("verify"))) === false) values.set("insecure", "true");
  const isText = (value: unknown): value is string => typeof value === "string" && value !== "";
  return settingsFrom(([, ...keys]) => keys.map((key) => values.get(key)).find(isText));
}

function parseCloudsYaml(text: string): z.infer<typeof CloudsYaml> {
  if (text.length > MOST_CHARACTERS)
    throw unusable("clouds.yaml is longer than 256 KiB", "Keep only the clouds in use.");
  // Every value but null stays text, as a password such as 0123 or 1e3 must. The parser's own messages quote the file.
  // Making those messages also takes time in proportion to the line's length, for each error.
  const lineCounter = new LineCounter();
  const document = parseDocument(text, {
    prettyErrors: false,
    lineCounter,
    schema: "failsafe",
    customTags: ["null"],
    merge: true,
    uniqueKeys: false,
  });
  const [error] = [...document.errors, ...document.warnings];
  const fix = "It starts with `clouds:`, and is indented with spaces. Quote a password that has special characters.";
  if (error)
    throw unusable(
      `clouds.yaml is not valid YAML at line ${lineCounter.linePos(error.pos[0]).line} (${error.code})`,
      fix,
    );
  try {
    return CloudsYaml.parse(document.toJS());
  } catch {
    throw unusable("clouds.yaml has no readable mapping under `clouds:`", fix);
  }
}

function settingsFrom(valueOf: (keys: readonly [string, ...string[]]) => string | undefined): CloudSettings {
  const pairs = Object.entries(KEYS).map(([setting, keys]) => [setting, valueOf(keys)]);
  return Object.fromEntries(pairs.filter(([, value]) => value));
}

function theOnly(names: readonly string[]): string | undefined {
  return names.length === 1 ? names[0] : undefined;
}

function noSuchCloud(file: string, cloud: string | undefined, names: readonly string[]): Failure {
  const problem = cloud ? `has no cloud "${excerpt(cloud, 80)}"` : "does not have exactly one cloud";
  const named = excerpt(names.filter(Boolean).join(", "), 200);
  const fix = named ? `Set the class's cloud to one of: ${named}.` : "Leave cloud out of the class, or add that cloud.";
  return unusable(`${file} ${problem}`, fix);
}

export function unusable(message: string, fix: string): Failure {
  return new Failure("Credentials", message, { fix });
}
