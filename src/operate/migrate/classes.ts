import { parseClass } from "../../backends/class-config.ts";
import { asFailure } from "../../base/failure.ts";
import type { StorageClass } from "../../records/storage-class.ts";
import { failed, isFailure, ok, problem, type Entry, type Verdict } from "../report.ts";
import type { ClusterView } from "../cluster-view.ts";
import { homeOfPeer } from "./assess.ts";

const IN_TREE_GLUSTERFS = "kubernetes.io/glusterfs";
const RETIRED_NAME =
  /^(gluster\.org\/glusterblock.*|kubernetes\.io\/glusterfs|ovirt-volume-provisioner|csi\.ovirt\.org)$/;

/** The classes of old PVs, and with `everywhere` those of any retired provisioner too. */
export function planClasses(view: ClusterView, used: ReadonlySet<string | undefined>, everywhere: boolean): Entry[] {
  return [...view.classes.values()]
    .filter(({ name, provisioner }) => used.has(name) || (everywhere && RETIRED_NAME.test(provisioner)))
    .filter(({ provisioner }) => !homeOfPeer(view, provisioner) && provisioner !== "kubernetes.io/no-provisioner")
    .map((storageClass) => {
      const verdict = judge(view, storageClass);
      const code = verdict.status === "ok" ? "class-works" : "class-replace";
      return { group: "StorageClasses", subject: storageClass.name, code, ...verdict };
    });
}

function judge(
  { names, namespace, backendTypes }: ClusterView,
  { provisioner, parameters, config }: StorageClass,
): Verdict {
  if (provisioner === names.provisioner) return isFailure(config) ? failed(config) : ok("it works as it is");
  const isFile = provisioner === IN_TREE_GLUSTERFS;
  const cause = `new claims of this class go to ${provisioner}`;
  const recreate = `Recreate it under the same name with provisioner ${names.provisioner}${isFile ? ' and the parameter "backend: heketi-file"' : ""}. Its PVs are not affected.`;
  try {
    const { secret } = parseClass(
      backendTypes,
      { ...parameters, ...(isFile && { backend: "heketi-file" }) },
      namespace,
    ).endpoint;
    return problem(
      cause,
      secret ? `${recreate} Secret ${secret.namespace}/${secret.name} must have type ${names.provisioner}` : recreate,
    );
  } catch (error) {
    return problem(cause, `${recreate} Also, ${asFailure(error).explanation}`);
  }
}
