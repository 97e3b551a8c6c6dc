import type { ClassConfig } from "../backend-type.ts";
import type { Parameters } from "../shared/parameters.ts";

export const DEFAULT_FS_TYPE = "ext4";
const FS_TYPE = ["fsType", "csi.storage.k8s.io/fstype"];

export const CONNECTION_PARAMETERS = ["cloud", "secretName", "secretNamespace"];
export const PARAMETERS = ["type", "availability", ...FS_TYPE, ...CONNECTION_PARAMETERS];

export interface Settings {
  /** A volume type's name or id. */
  type?: string;
  zone?: string;
}

export function parseParameters(parameters: Parameters, storageNamespace: string): ClassConfig<Settings> {
  const cloud = parameters.text("cloud");
  const secret = {
    namespace: parameters.objectName("secretNamespace") ?? storageNamespace,
    name: parameters.objectName("secretName") ?? "cloud-config",
  };
  return {
    endpoint: cloud ? { user: cloud, secret } : { secret },
    fsType: parameters.choice(FS_TYPE, ["ext4", "ext3", "xfs"]) ?? DEFAULT_FS_TYPE,
    settings: { type: parameters.text("type"), zone: parameters.text("availability") },
  };
}
