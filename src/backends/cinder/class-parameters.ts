import * as z from "zod/mini";
import { parseJson } from "../../base/json.ts";
import type { ClassConfig, Endpoint, SnapshotTraits } from "../backend-type.ts";
import { CSI_PREFIX } from "../shared/csi-keys.ts";
import { FS_TYPE, readFsType, readSecretName, SECRET_PARAMETERS } from "../shared/disks.ts";
import type { Parameters } from "../shared/parameters.ts";
import { isReservedKey, LONGEST_METADATA } from "./identity.ts";

/** A class of cinder-csi that picks a cloud names its Secret for the node too. Neither driver's node reads it. */
const NODE_SECRET_PARAMETERS = ["stage", "publish", "expand"].flatMap((call) =>
  ["name", "namespace"].map((part) => `${CSI_PREFIX}node-${call}-secret-${part}`),
);
export const CONNECTION_PARAMETERS = ["cloud", ...SECRET_PARAMETERS, ...NODE_SECRET_PARAMETERS];
export const PARAMETERS = ["type", "availability", "appendVolumeMetadata", ...FS_TYPE, ...CONNECTION_PARAMETERS];

/** The claim's annotation for each of Cinder's scheduler hints. */
export const HINT_ANNOTATIONS = {
  same_host: "cinder.csi.openstack.org/affinity",
  different_host: "cinder.csi.openstack.org/anti-affinity",
};

const Text = z.string().check(z.maxLength(LONGEST_METADATA));
const Metadata = z.record(Text.check(z.minLength(1)), Text);

export interface Settings {
  /** A volume type's name or id. */
  type?: string;
  zone?: string;
  metadata?: Readonly<Record<string, string>>;
}

export function readEndpoint(parameters: Parameters, storageNamespace: string): Endpoint {
  const cloud = parameters.text("cloud");
  const secret = readSecretName(parameters, storageNamespace, "cloud-config");
  return cloud ? { user: cloud, secret } : { secret };
}

export function parseParameters(parameters: Parameters, storageNamespace: string): ClassConfig<Settings> {
  const expected = `a JSON object of strings, such as {"team":"a"}, of at most ${LONGEST_METADATA} characters each and with none of Stowage's own keys`;
  const metadata = parameters.parsed("appendVolumeMetadata", expected, (text) => {
    const pairs = parseJson(Metadata, text);
    return pairs && !Object.keys(pairs).some(isReservedKey) ? pairs : undefined;
  });
  return {
    endpoint: readEndpoint(parameters, storageNamespace),
    fsType: readFsType(parameters),
    settings: { type: parameters.text("type"), zone: parameters.text("availability"), metadata },
  };
}

const BACKUP_PACE = "backup-max-duration-seconds-per-gb";

export const SNAPSHOT_PARAMETERS: SnapshotTraits["parameters"] = {
  names: ["type", "force-create", "availability", BACKUP_PACE],
  parse(parameters) {
    const backup = { zone: parameters.text("availability"), secondsPerGib: parameters.integer(BACKUP_PACE, 0, 86_400) };
    const isBackup = parameters.choice("type", ["snapshot", "backup"]) === "backup";
    return { backup: isBackup ? backup : undefined, needsDetached: parameters.boolean("force-create") === false };
  },
};
