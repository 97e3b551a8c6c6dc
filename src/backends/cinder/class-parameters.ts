import type { ClassConfig } from "../backend-type.ts";
import { FS_TYPE, readFsType, readSecretName, SECRET_PARAMETERS } from "../shared/disks.ts";
import type { Parameters } from "../shared/parameters.ts";

export const CONNECTION_PARAMETERS = ["cloud", ...SECRET_PARAMETERS];
export const PARAMETERS = ["type", "availability", ...FS_TYPE, ...CONNECTION_PARAMETERS];

export interface Settings {
  /** A volume type's name or id. */
  type?: string;
  zone?: string;
}

export function parseParameters(parameters: Parameters, storageNamespace: string): ClassConfig<Settings> {
  const cloud = parameters.text("cloud");
  const secret = readSecretName(parameters, storageNamespace, "cloud-config");
  return {
    endpoint: cloud ? { user: cloud, secret } : { secret },
    fsType: readFsType(parameters),
    settings: { type: parameters.text("type"), zone: parameters.text("availability") },
  };
}
