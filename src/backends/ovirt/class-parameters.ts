import type { ClassConfig } from "../backend-type.ts";
import type { Parameters } from "../parameters.ts";

export const DEFAULT_FS_TYPE = "ext4";
export const DOMAIN = ["storageDomainName", "ovirtStorageDomain"];
const THIN = ["thinProvisioning", "ovirtDiskThinProvisioning"];
const FS_TYPE = ["fsType", "csi.storage.k8s.io/fstype"];
/** Early classes of the retired provisioner chose a format. It stands for thin or thick here. */
const FORMAT = "ovirtDiskFormat";

export const SECRET_PARAMETERS = ["secretName", "secretNamespace"];
export const PARAMETERS = [...DOMAIN, ...THIN, ...FS_TYPE, FORMAT, ...SECRET_PARAMETERS];

export interface Settings {
  /** A storage domain's name or id. */
  domain: string;
  isThin: boolean;
}

export function parseParameters(parameters: Parameters, storageNamespace: string): ClassConfig<Settings> {
  const format = parameters.choice(FORMAT, ["cow", "raw"]);
  return {
    endpoint: {
      secret: {
        namespace: parameters.objectName("secretNamespace") ?? storageNamespace,
        name: parameters.objectName("secretName") ?? "ovirt-credentials",
      },
    },
    fsType: parameters.choice(FS_TYPE, ["ext4", "xfs"]) ?? DEFAULT_FS_TYPE,
    settings: {
      domain: parameters.required(DOMAIN, "the name of a data storage domain"),
      isThin: parameters.boolean(THIN) ?? format !== "raw",
    },
  };
}
