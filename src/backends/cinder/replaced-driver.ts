import type { ReplacedDriver } from "../replaced-driver.ts";

export const REPLACED_DRIVER: ReplacedDriver = {
  image: /cinder-csi/,
  namespaces: ["kube-system"],
  otherSecretKeys: ["clouds.yaml"],
  serves: {
    // It ignores every other parameter, which for `cloud` and `fsType` would change the volumes that it makes.
    parameters: ["type", "availability", "appendVolumeMetadata", "backend", "secretName", "secretNamespace"],
    hasSnapshots: true,
  },
  review: async (installation) => (await import("./review.ts")).review(installation),
};
