import type { ClassConfig, Endpoint } from "../backend-type.ts";
import { FS_TYPE, readFsType, readSecretName, SECRET_PARAMETERS } from "../shared/disks.ts";
import { badParameter, label, type Parameters } from "../shared/parameters.ts";

const DOMAIN = ["storageDomainName", "ovirtStorageDomain"];
const PROFILE = "diskProfileName";
/** Oracle's CSI driver takes this parameter, with `leastUsed` as its only value. */
const POLICY = "storageDomainSelectionPolicy";
const THIN = ["thinProvisioning", "ovirtDiskThinProvisioning"];
/** Early classes of the legacy provisioner named a format. Stowage reads `cow` as thin and `raw` as thick. */
const FORMAT = "ovirtDiskFormat";

export const PLACEMENT = [...DOMAIN, PROFILE];
export const PARAMETERS = [
  ...PLACEMENT,
  POLICY,
  ...THIN,
  "discard",
  "wipeAfterDelete",
  ...FS_TYPE,
  FORMAT,
  ...SECRET_PARAMETERS,
];

export interface Settings {
  /** A storage domain's name or id. Without one, the profile selects the domain. */
  domain?: string;
  /** A disk profile's name or id. */
  profile?: string;
  isThin: boolean;
  discards?: boolean;
  /** Absent for the domain's default. */
  wipes?: boolean;
}

export function readEndpoint(parameters: Parameters, storageNamespace: string): Endpoint {
  return { secret: readSecretName(parameters, storageNamespace, "ovirt-credentials") };
}

export function parseParameters(parameters: Parameters, storageNamespace: string): ClassConfig<Settings> {
  const format = parameters.choice(FORMAT, ["cow", "raw"]);
  const [domain, profile] = [parameters.text(DOMAIN), parameters.text(PROFILE)];
  if (!domain && !profile) {
    throw badParameter(
      `parameter ${label(DOMAIN)} is missing`,
      `Set it to the name of a data storage domain, or set ${PROFILE}.`,
    );
  }
  parameters.parsed(POLICY, "leastUsed", (policy) => (policy.toLowerCase() === "leastused" ? policy : undefined));
  return {
    endpoint: readEndpoint(parameters, storageNamespace),
    fsType: readFsType(parameters),
    settings: {
      domain,
      profile,
      isThin: parameters.boolean(THIN) ?? format !== "raw",
      discards: parameters.boolean("discard"),
      wipes: parameters.boolean("wipeAfterDelete"),
    },
  };
}
