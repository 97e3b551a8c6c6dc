// The class parameters that Kubernetes' CSI sidecars take. Stowage has no sidecars, and reads them as aliases of its
// own parameters.

export const CSI_PREFIX = "csi.storage.k8s.io/";

/** A class has one Secret for all these operations, so their keys must name the same one. */
const OPERATIONS = ["provisioner", "controller-publish", "controller-expand", "controller-modify"];
const secretKeys = (part: string): string[] => OPERATIONS.map((one) => `${CSI_PREFIX}${one}-secret-${part}`);

const KEYS_BY_PARAMETER = new Map([
  ["fstype", [`${CSI_PREFIX}fstype`]],
  ["secretname", secretKeys("name")],
  ["restsecretname", secretKeys("name")],
  ["secretnamespace", secretKeys("namespace")],
  ["restsecretnamespace", secretKeys("namespace")],
]);

export const CSI_KEYS = [...new Set([...KEYS_BY_PARAMETER.values()].flat())];

export function csiKeysFor(parameter: string): readonly string[] {
  return KEYS_BY_PARAMETER.get(parameter.toLowerCase()) ?? [];
}
