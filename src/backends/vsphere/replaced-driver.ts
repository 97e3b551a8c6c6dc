import type { Installation, Remark, ReplacedDriver } from "../replaced-driver.ts";
import { readGcfg } from "../shared/gcfg.ts";
import { CONFIG_KEY } from "./connection.ts";

export const REPLACED_DRIVER: ReplacedDriver = {
  image: /vsphere.*csi|csi.*vsphere/,
  webhook: "validation.csi.vsphere.vmware.com",
  namespaces: ["vmware-system-csi", "kube-system"],
  serves: {
    parameters: ["datastoreurl", "storagePolicyName"],
    hasSnapshots: true,
    caveat:
      "VMware's driver can attach a disk that Stowage made only once its syncer has registered it, which takes up to two full syncs of 30 minutes each",
  },
  review: async (installation) => ({ values: {}, remarks: remarksOn(installation) }),
};

const PRIVILEGES: Remark = {
  setting: "user",
  effect: "VMware's roles lack privileges that Stowage needs, without which a disk attaches but its pod can never move",
  fix: "Grant those that docs/vsphere.md lists. Once the Secret has been copied, this command names any that are missing.",
};

function remarksOn({ credentials }: Installation): Remark[] {
  const sections = readGcfg(credentials[CONFIG_KEY] ?? "", CONFIG_KEY);
  const has = (key: string): boolean => sections.some(({ values }) => values.has(key));
  const hasSection = (wanted: string): boolean => sections.some(({ name }) => name === wanted);
  const remarks: (Remark | false)[] = [
    PRIVILEGES,
    has("ca-file") &&
      !credentials["ca.crt"] &&
      !has("thumbprint") && {
        setting: "ca-file",
        effect: "it is a path in the driver's own pod",
        fix: "Unless vCenter's CA is a public one, add it to the Secret under the key ca.crt.",
      },
    has("cluster-id") && {
      setting: "cluster-id",
      effect:
        "Stowage does not register disks with Cloud Native Storage, so new ones are not on its Container Volumes page",
    },
    hasSection("snapshot") && {
      setting: "[Snapshot]",
      effect: "Stowage allows as many snapshots of a disk as vSphere does, which is 32",
      fix: "To keep fewer, limit them in the tool that takes them.",
    },
    (hasSection("netpermissions") || has("targetvsanfileshareclusters")) && {
      setting: "[NetPermissions]",
      effect: "it is for vSAN file shares, which Stowage does not serve",
    },
  ];
  return remarks.filter((remark) => remark !== false);
}
