import type { Remark, ReplacedDriver } from "../replaced-driver.ts";

export const REPLACED_DRIVER: ReplacedDriver = {
  image: /ovirt-(csi|volume-provisioner|flexvolume)/,
  namespaces: ["ovirt-csi-driver", "openshift-cluster-csi-drivers"],
  serves: {
    parameters: ["storageDomainName", "thinProvisioning", "fsType", "backend", "secretName", "secretNamespace"],
    hasSnapshots: false,
  },
  async review({ credentials }) {
    const remarks: Remark[] = [
      {
        setting: "thinProvisioning",
        effect:
          "a class without it gets thin disks from Stowage, and got thick ones from early releases of this driver",
        fix: 'For thick disks, recreate the class with thinProvisioning: "false".',
      },
    ];
    if (credentials.ovirt_cafile && !credentials.ovirt_ca_bundle) {
      const fix = "Unless the engine's CA is a public one, add it to the Secret under the key ovirt_ca_bundle.";
      remarks.push({ setting: "ovirt_cafile", effect: "it is a path in the driver's own pod", fix });
    }
    return { values: {}, remarks };
  },
};
