// What a takeover under a replaced driver's own name depends on, besides its classes, PVs and snapshots.
import type { V1Pod } from "@kubernetes/client-node";
import { typeReplacing, type BackendType, type Credentials } from "../../backends/backend-type.ts";
import type { Remark, Review } from "../../backends/replaced-driver.ts";
import { CSI_PREFIX } from "../../backends/shared/csi-keys.ts";
import { FS_TYPE } from "../../backends/shared/disks.ts";
import { Parameters } from "../../backends/shared/parameters.ts";
import { UNINTERRUPTED } from "../../base/async.ts";
import { isFailure, note, outcomeOf, problem, unchecked, type Entry, type Finding } from "../../cluster/findings.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { asCallers } from "../../cluster/view.ts";
import { keyOf } from "../../kube/objects.ts";
import { PODS } from "../../kube/resources.ts";
import { isManaged } from "../../records/pv.ts";
import { hasEnded } from "../pods.ts";
import { flagOf, secretOf, workloadsOf, type Workload } from "./installed.ts";
import { planSecret } from "./secrets.ts";
import { takeoverSteps } from "./steps.ts";

const GROUP = "The driver's settings";

/** Nothing, unless this deployment has a replaced driver's name and has yet to take over from it. */
export async function planTakeover(view: ClusterView): Promise<Entry[]> {
  const type = typeReplacing(view.backendTypes, view.names.provisioner);
  if (!type) return [];
  const workloads = await workloadsOf(view, type.replacedDriver);
  const inline = await checkInlineVolumes(view, type);
  const isInUse = view.ownClasses.length > 0 || [...view.pvs.values()].some(isManaged);
  if (!isInUse || (view.lease && workloads.length === 0)) return inline;

  const theirs = await secretOf(view, type, workloads);
  const secrets = await Promise.all(view.ownClasses.map((storageClass) => planSecret(view, storageClass, theirs)));
  const planned = secrets.filter((secret) => secret !== undefined);
  const { values, remarks } = await reviewDriver(view, type, workloads, planned[0]?.credentials ?? {});
  const findings = [...planned.flatMap((secret) => secret.findings), ...remarks.map(findingOf)];
  const distinct = new Map(findings.map((finding) => [`${finding.subject} ${finding.detail}`, finding]));
  return [
    ...inline,
    ...Array.from(distinct.values(), (finding) => ({ group: GROUP, ...finding })),
    ...(await takeoverSteps(view, { type, workloads, secrets: planned, values })),
  ];
}

async function reviewDriver(
  view: ClusterView,
  { replacedDriver }: BackendType,
  workloads: readonly Workload[],
  credentials: Credentials,
): Promise<Review> {
  const flag = (name: string): string | undefined => flagOf(workloads, name);
  // A file that cannot be read has been reported already.
  const review = await outcomeOf(Promise.resolve(replacedDriver.review?.({ credentials, flag })));
  const { values = {}, remarks = [] } = isFailure(review) ? {} : (review ?? {});
  const fsType = flag("default-fstype")?.toLowerCase();
  const isAffected = ({ parameters, config }: ClusterView["usableClasses"][number]): boolean =>
    fsType !== undefined && config.fsType !== fsType && !new Parameters(parameters).text(FS_TYPE);
  const ofClasses = view.usableClasses.filter(isAffected).map(({ name, config }) => ({
    setting: "--default-fstype",
    effect: `new volumes of class ${name} get ${config.fsType}, and not ${fsType}`,
    fix: `Recreate the class with the parameter ${CSI_PREFIX}fstype: ${fsType}`,
  }));
  return { values, remarks: [...remarks, ...ofClasses] };
}

function findingOf({ setting, effect, fix, isBlocking }: Remark): Finding {
  return { subject: setting, code: "setting", ...(isBlocking ? problem(effect, fix ?? "") : note(effect, fix)) };
}

/** A volume that is written into a pod has no PV, and Stowage serves only PVs. */
async function checkInlineVolumes(view: ClusterView, type: BackendType): Promise<Entry[]> {
  const { client, replacedDriver } = view;
  if (!replacedDriver) return [];
  const about = { group: "Inline volumes", code: "inline-volume" };
  const entries: Entry[] = [];
  const listing = client.list<V1Pod>({ resource: PODS }, {}, UNINTERRUPTED, (pod) => {
    for (const { name, csi, cinder, vsphereVolume } of hasEnded(pod) ? [] : (pod.spec?.volumes ?? [])) {
      const inTree = type.readLegacyPV({ name, annotations: {}, spec: { cinder, vsphereVolume } });
      if ((csi?.driver ?? inTree?.routedTo) !== replacedDriver) continue;
      const fix = csi
        ? "Use a generic ephemeral volume in its place."
        : "Give the disk a PV and a claim, and have the pod use that claim.";
      const verdict = problem(`its volume ${name} has no PV, so Stowage would neither attach nor detach it`, fix);
      entries.push({ ...about, subject: keyOf(pod.metadata), ...verdict });
    }
  });
  const outcome = await outcomeOf(listing);
  return isFailure(outcome)
    ? [{ ...about, subject: "all", ...unchecked(outcome.message, asCallers(outcome).fix) }]
    : entries;
}
