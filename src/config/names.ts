import { invalid, type Failure } from "../base/failure.ts";
import { digest, isObjectName } from "../base/text.ts";
import { readParsed, type Environment } from "./environment.ts";

export const DEFAULT_PROVISIONER_NAME = "gluster.org/glusterblock";

/** What the API server accepts as a StorageClass's `provisioner`. */
function isProvisionerName(typed: string): boolean {
  const [name = "", ...prefixes] = typed.toLowerCase().split("/").toReversed();
  return /^[a-z0-9]([-\w.]{0,61}[a-z0-9])?$/.test(name) && prefixes.length <= 1 && prefixes.every(isObjectName);
}

function isDriverName(name: string): boolean {
  return name.length <= 63 && isObjectName(name.toLowerCase());
}

/** The provisioner's name, and every name that follows from it. */
export interface Names {
  provisioner: string;
  /** Stands for the name wherever the name itself is not legal: in labels, finalizers and object names. */
  hash: string;
  lease: string;
  /** The ConfigMap of trusted endpoints. */
  allowlist: string;
  /** The Endpoints object through which the legacy provisioners led. */
  legacyLock: string;
  /** Absent when none is set and none can be derived. */
  csiDriver?: string;
}

export function hashOfName(provisioner: string): string {
  return digest(16, provisioner);
}

export function deriveNames(provisioner: string, csiDriver?: string): Names {
  const hash = hashOfName(provisioner);
  const readable = provisioner
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "-")
    .slice(0, 60)
    .replace(/-$/, "");
  const dotted = provisioner.replaceAll("/", ".");
  return {
    provisioner,
    hash,
    lease: `stowage-${readable}-${hash}`,
    allowlist: `stowage-endpoints-${hash}`,
    legacyLock: provisioner.replaceAll("/", "-"),
    csiDriver: csiDriver ?? (isDriverName(dotted) ? dotted : undefined),
  };
}

export function readNames(environment: Environment): Names {
  const provisioner = readParsed(
    environment,
    "PROVISIONER_NAME",
    "a StorageClass provisioner name outside kubernetes.io/, such as example.org/block (at most 63 characters after the slash)",
    (typed) => {
      const name = typed.replace(/\/+$/, "");
      return isProvisionerName(name) && !/^kubernetes\.io\//i.test(name) ? name : undefined;
    },
  );
  const csiDriver = readParsed(environment, "CSI_DRIVER_NAME", "a DNS name of at most 63 characters", (name) =>
    isDriverName(name) ? name : undefined,
  );
  return deriveNames(provisioner ?? DEFAULT_PROVISIONER_NAME, csiDriver);
}

export function noCsiDriverName({ provisioner }: Names): Failure {
  return invalid(
    `PROVISIONER_NAME ${provisioner} gives no legal CSI driver name`,
    "Set CSI_DRIVER_NAME, on the controller and the nodes, to a DNS name of at most 63 characters.",
  );
}

/** Marks the volumes of one provisioner name in one cluster (or one Nomad scope). */
export function ownerTag(clusterId: string, provisioner: string): string {
  return digest(8, clusterId, provisioner);
}

export function requireCsiDriver(names: Names): string {
  if (names.csiDriver) return names.csiDriver;
  throw noCsiDriverName(names);
}
