import type { ClassConfig, Endpoint } from "../backend-type.ts";
import { FS_TYPE, readFsType, readSecretName, SECRET_PARAMETERS } from "../shared/disks.ts";
import { badParameter, type Parameters } from "../shared/parameters.ts";
import { lastName } from "./connection.ts";

export const NO_FILE_SHARES =
  "Stowage serves only block volumes. Keep VMware's driver for vSAN file shares, or use a Gluster class.";
/** vCenter's word for each `diskformat`. */
export const PROVISIONING_TYPES = {
  thin: "thin",
  zeroedthick: "lazyZeroedThick",
  eagerzeroedthick: "eagerZeroedThick",
};
type Format = keyof typeof PROVISIONING_TYPES;

/** The in-tree plugin made a policy of these on the fly. They are known only so that they can be refused by name. */
const VSAN_ATTRIBUTES = [
  "hostFailuresToTolerate",
  "forceProvisioning",
  "cacheReservation",
  "diskStripes",
  "objectSpaceReservation",
  "iopsLimit",
];

export const OWN_PARAMETERS = ["datastore", "datastoreurl", "storagePolicyName", "diskformat"];
export const CONNECTION_PARAMETERS = ["vcenter", ...SECRET_PARAMETERS];
export const PARAMETERS = [...OWN_PARAMETERS, ...FS_TYPE, ...CONNECTION_PARAMETERS, ...VSAN_ATTRIBUTES];

export interface Settings {
  /** A datastore's name. */
  datastore?: string;
  url?: string;
  /** A storage policy's name. */
  policy?: string;
  /** Absent when the class leaves it to the storage policy. vCenter makes a thin disk if that has no rule either. */
  format?: Format;
  /** The class is one of the in-tree plugin, for which the Secret can name a default datastore of its own. */
  isInTree?: boolean;
}

export function isThin({ format = "thin" }: Settings): boolean {
  return format === "thin";
}

export function readEndpoint(parameters: Parameters, storageNamespace: string): Endpoint {
  const vcenter = parameters.text("vcenter")?.toLowerCase();
  const secret = readSecretName(parameters, storageNamespace, "vsphere-config-secret");
  return vcenter ? { user: vcenter, secret } : { secret };
}

export function parseParameters(parameters: Parameters, storageNamespace: string): ClassConfig<Settings> {
  const attribute = VSAN_ATTRIBUTES.find((name) => parameters.text(name));
  if (attribute) {
    throw badParameter(
      `parameter ${attribute} is a vSAN attribute, which Stowage does not serve`,
      "Put it in a storage policy in vCenter, and name that with storagePolicyName.",
    );
  }
  if (/^nfs/i.test(parameters.text(FS_TYPE) ?? "")) {
    throw badParameter("the file system type nfs4 asks for a vSAN file share", NO_FILE_SHARES);
  }
  return {
    endpoint: readEndpoint(parameters, storageNamespace),
    fsType: readFsType(parameters),
    settings: {
      datastore: parameters.parsed("datastore", "a datastore's name, or use datastoreurl for its URL", (name) =>
        name.includes("://") ? undefined : lastName(name) || undefined,
      ),
      url: parameters.text("datastoreurl"),
      policy: parameters.text("storagePolicyName"),
      format: parameters.choice("diskformat", Object.keys(PROVISIONING_TYPES) as Format[]),
    },
  };
}
