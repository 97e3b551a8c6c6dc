// The settings of an installed cinder-csi that are not in the login that Stowage reads from its file.
import { parseBoolean } from "../../base/text.ts";
import type { Installation, Remark, Review } from "../replaced-driver.ts";
import { readGcfg } from "../shared/gcfg.ts";
import { readConnection } from "./connection.ts";

export function review({ credentials, flag }: Installation): Review {
  const sections = readGcfg(credentials["cloud.conf"] ?? "", "cloud.conf");
  const setting = (key: string): string | undefined => sections.find(({ values }) => values.has(key))?.values.get(key);
  const hasYamlKey = (key: string): boolean => new RegExp(`^\\s*${key}:`, "m").test(credentials["clouds.yaml"] ?? "");
  const caFile = setting("ca-file") ?? (hasYamlKey("cacert") ? "" : undefined);
  const remarks: (Remark | false)[] = [
    (setting("cert-file") !== undefined || hasYamlKey("cert")) && {
      setting: "cert-file",
      effect: "Stowage shows no client certificate",
      fix: "Give the Secret an address of the cloud that asks for none, and remove this setting.",
      isBlocking: true,
    },
    caFile !== undefined &&
      !hasCa(credentials, flag("cloud-name")) && {
        setting: "ca-file",
        effect: "it is a path in the driver's own pod",
        fix: "Unless the cloud's CA is a public one, add it to the Secret under the key ca.crt.",
      },
    flag("additional-topology") !== undefined && {
      setting: "--additional-topology",
      effect: "Stowage does not put these labels on new nodes, and existing PVs may require them",
      fix: "Have whatever creates your nodes label them.",
    },
    parseBoolean(flag("with-topology") ?? "") === false &&
      !parseBoolean(setting("ignore-volume-az") ?? "") && {
        setting: "--with-topology=false",
        effect: "Stowage makes each new volume in a zone of the nodes, and keeps its pods in that zone",
        fix: "If your cloud attaches across zones, set ignore-volume-az = true under [BlockStorage].",
      },
  ];
  return {
    values: { clusterName: flag("cluster"), "node.maxVolumes": Number(setting("node-volume-attach-limit")) },
    remarks: remarks.filter((remark) => remark !== false),
  };
}

/** A file that cannot be read is reported where a class opens it. */
function hasCa(credentials: Installation["credentials"], cloud: string | undefined): boolean {
  try {
    return readConnection(credentials, cloud).tls.ca !== undefined;
  } catch {
    return false;
  }
}
