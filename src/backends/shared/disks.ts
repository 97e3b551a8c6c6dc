// What the back ends whose volumes are disks of VMs have in common.
import { Failure } from "../../base/failure.ts";
import type { SecretName } from "../backend-type.ts";
import type { Parameters } from "./parameters.ts";

export const DEFAULT_FS_TYPE = "ext4";
export const FS_TYPE = ["fsType", "csi.storage.k8s.io/fstype"];
export const SECRET_PARAMETERS = ["secretName", "secretNamespace"];
/** The wait before another try at a delete that something depends on. */
export const HELD_RETRY_MS = 15_000;

export function readFsType(parameters: Parameters): string {
  return parameters.choice(FS_TYPE, ["ext3", "ext4", "xfs"]) ?? DEFAULT_FS_TYPE;
}

export function readSecretName(parameters: Parameters, namespace: string, name: string): SecretName {
  return {
    namespace: parameters.objectName("secretNamespace") ?? namespace,
    name: parameters.objectName("secretName") ?? name,
  };
}

/** `holders` names the VMs. `fix` says how to detach the disk from them. */
export function stillAttached(disk: string, holders: string, fix: string): Failure {
  return new Failure("InUse", `${disk} is not deleted, because it is attached to ${holders}`, {
    fix: `${fix} The delete then goes ahead.`,
    retryAfterMs: HELD_RETRY_MS,
  });
}
