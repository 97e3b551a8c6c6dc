import { typeReplacing, type BackendType } from "../../backends/backend-type.ts";
import { parseClass } from "../../backends/class-config.ts";
import { asFailure } from "../../base/failure.ts";
import type { StorageClass } from "../../records/storage-class.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { isFailure, ok, problem, type Entry, type Verdict } from "../../cluster/findings.ts";
import { homeOfPeer } from "./assess.ts";

/** The classes of old PVs, and those of any legacy provisioner whose back end is `wanted`. */
export function planClasses(
  view: ClusterView,
  used: ReadonlySet<string | undefined>,
  wanted: (type: BackendType) => boolean,
): Entry[] {
  return [...view.classes.values()]
    .filter(({ name, provisioner }) => {
      const type = typeReplacing(view.backendTypes, provisioner);
      return used.has(name) || (type && wanted(type));
    })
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
  if (provisioner === names.provisioner) {
    return isFailure(config)
      ? problem(`it could make no new volumes: ${config.message}`, config.fix)
      : ok("it works as it is");
  }
  // A back end that no parameter implies has to be named.
  const replacing = typeReplacing(backendTypes, provisioner);
  const backend = replacing?.impliedBy.length === 0 ? replacing.name : undefined;
  const cause = `new claims of this class go to ${provisioner}`;
  const recreate = `Recreate it under the same name with provisioner ${names.provisioner}${backend ? ` and the parameter "backend: ${backend}"` : ""}. Its PVs are not affected.`;
  try {
    const { secret } = parseClass(backendTypes, { ...parameters, ...(backend && { backend }) }, namespace).endpoint;
    return problem(
      cause,
      secret ? `${recreate} Secret ${secret.namespace}/${secret.name} must have type ${names.provisioner}` : recreate,
    );
  } catch (error) {
    return problem(cause, `${recreate} Also, ${asFailure(error).explanation}`);
  }
}
