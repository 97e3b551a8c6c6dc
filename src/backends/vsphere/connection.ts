// What a Secret says about a vCenter, in the csi-vsphere.conf of VMware's CSI driver.
import { isIPv6 } from "node:net";
import { Failure, invalid } from "../../base/failure.ts";
import { clean, excerpt, splitList } from "../../base/text.ts";
import type { Credentials, Variables } from "../backend-type.ts";
import { readGcfg, type Section } from "../shared/gcfg.ts";
import { labelValue } from "../shared/labels.ts";
import { readCa, readInsecure, readThumbprint, type TlsSettings } from "../shared/tls.ts";

export const CONFIG_KEY = "csi-vsphere.conf";
const CA_KEY = "ca.crt";
const EXAMPLE = 'It needs a section [VirtualCenter "vcenter.example.org"], with user = "…" and password = "…".';

export interface Connection {
  origin: string;
  user: string;
  password: string;
  tls: TlsSettings;
  /** Where disks are made and looked for. None means all. */
  datacenters: string[];
  /** For a class that names neither a datastore nor a policy. */
  defaultDatastore?: string;
  /** For a class of the in-tree plugin that names no datastore. */
  inTreeDatastoreUrl?: string;
  /** The tag categories that make zones, each with the key of its Node label. */
  zoneCategories: { category: string; label: string }[];
}

export const VARIABLES: Variables = {
  help: {
    VSPHERE_CONFIG: "The text of csi-vsphere.conf, which has vCenter's address and the login",
    VSPHERE_CA_BUNDLE: "vCenter's CA, as PEM text",
  },
  read({ VSPHERE_CONFIG: config, VSPHERE_CA_BUNDLE: ca = "" }, secret) {
    if (!config) throw invalid("VSPHERE_CONFIG is not set", `Set it to the text of ${CONFIG_KEY}.`);
    return { endpoint: { secret }, credentials: { [CONFIG_KEY]: clean(config), [CA_KEY]: ca }, parameters: {} };
  },
};

const isVcenter = ({ name }: Section): boolean => name === "virtualcenter";
const hostOf = ({ subsection }: Section): string => clean(subsection).toLowerCase();

/** `undefined` unless the file names several. One that cannot be read is refused when it is opened. */
export function vcentersIn(credentials: Credentials): string[] | undefined {
  try {
    const hosts = readGcfg(credentials[CONFIG_KEY] ?? "", CONFIG_KEY)
      .filter(isVcenter)
      .map(hostOf);
    return hosts.length > 1 ? hosts : undefined;
  } catch {
    return undefined;
  }
}

function chooseVcenter(sections: readonly Section[], wanted: string | undefined): Section | undefined {
  const all = sections.filter(isVcenter);
  const chosen = wanted ? all.find((one) => hostOf(one) === wanted) : all[0];
  if (wanted ? chosen : all.length <= 1) return chosen;
  // The sections' names are not quoted, since an address may hold a password.
  return refuse(
    wanted ? `has no vCenter "${excerpt(wanted, 80)}"` : "names several vCenters",
    'Set the class\'s parameter vcenter to the name in one of its [VirtualCenter] headings. For volumes that were made while it named one, set "user" to that name in the endpoint allowlist.',
  );
}

/** `wanted` picks one of several vCenters. */
export function readConnection(credentials: Credentials, wanted?: string): Connection {
  const text = credentials[CONFIG_KEY] ?? "";
  if (text.trim() === "") refuse("is missing from the Secret, or empty", `Store the file under that key. ${EXAMPLE}`);
  const sections = readGcfg(text, CONFIG_KEY);
  const section = (name: string): Map<string, string> | undefined => sections.find((one) => one.name === name)?.values;
  const vcenter = chooseVcenter(sections, wanted);

  // A vCenter's own section overrides [Global].
  const exact = (key: string): string | undefined =>
    vcenter?.values.get(key) || section("global")?.get(key) || undefined;
  const setting = (key: string): string | undefined => clean(exact(key) ?? "") || undefined;
  const host = clean(vcenter?.subsection ?? "") || setting("server") || refuse("names no vCenter", EXAMPLE);
  // The in-tree plugin kept the login in keys of their own. Quotes and spaces can be part of a password.
  const user = setting("user") ?? clean(credentials[`${host}.username`] ?? "");
  const password = exact("password") ?? credentials[`${host}.password`]?.replace(/[\r\n]+$/, "");
  if (!user || !password) refuse(`has no ${user ? "password" : "user"}`, EXAMPLE);

  return {
    origin: readOrigin(host, setting("port")),
    user,
    password,
    // ca-file is a path in another driver's container, and a Secret may not make Stowage read its own files.
    tls: {
      ca: readCa(credentials[CA_KEY], `the Secret's key ${CA_KEY}`),
      thumbprint: readThumbprint(setting("thumbprint"), `thumbprint in ${CONFIG_KEY}`),
      insecure: readInsecure(setting("insecure-flag"), `insecure-flag in ${CONFIG_KEY}`),
    },
    datacenters: splitList(setting("datacenters") ?? setting("datacenter") ?? "").map(lastName),
    defaultDatastore:
      lastName(clean(section("workspace")?.get("default-datastore") ?? "") || (setting("datastore") ?? "")) ||
      undefined,
    inTreeDatastoreUrl: setting("migration-datastore-url"),
    zoneCategories: readZoneCategories(section("labels")),
  };
}

/** The keys are those of VMware's CSI driver, which its PVs and classes have. */
function readZoneCategories(labels: Map<string, string> | undefined): Connection["zoneCategories"] {
  const named = (key: string): string[] => splitList(clean(labels?.get(key) ?? ""));
  const own = named("topology-categories").map((category) => ({
    category,
    label: `topology.csi.vmware.com/${labelValue(category)}`,
  }));
  const standard = ["zone", "region"].flatMap((key) =>
    named(key).flatMap((category) =>
      ["topology.kubernetes.io", "failure-domain.beta.kubernetes.io"].map((domain) => ({
        category,
        label: `${domain}/${key}`,
      })),
    ),
  );
  return [...own, ...standard];
}

/** The datastore that the class names, or else the one that the Secret gives such a class. */
export function datastoreFor(
  { defaultDatastore, inTreeDatastoreUrl }: Connection,
  { datastore, url, policy, isInTree }: { datastore?: string; url?: string; policy?: string; isInTree?: boolean },
): { name?: string; url?: string } {
  if (datastore ?? url) return { name: datastore, url };
  if (isInTree && inTreeDatastoreUrl) return { url: inTreeDatastoreUrl };
  return { name: policy ? undefined : defaultDatastore };
}

/** A datacenter or a datastore may be given with the folders that it is in. */
export function lastName(inventoryPath: string): string {
  return inventoryPath.replace(/\/+$/, "").split("/").at(-1) ?? "";
}

/** Takes a name, with or without a port, or any HTTPS address of vCenter. It is never quoted, as it may hold a password. */
function readOrigin(host: string, port: string | undefined): string {
  const text = host.includes("://") ? host : `https://${isIPv6(host) ? `[${host}]` : host}`;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.protocol !== "https:" || url.username || url.password)
    refuse("names a vCenter that is no host name", EXAMPLE);
  if (port && !(/^\d+$/.test(port) && Number(port) > 0 && Number(port) < 2 ** 16)) {
    refuse("has a port that is not a number from 1 to 65535", 'Set port = "443", or remove it.');
  }
  url.port ||= port ?? "";
  return url.origin;
}

function refuse(problem: string, fix: string): never {
  throw new Failure("Credentials", `${CONFIG_KEY} ${problem}`, { fix });
}
