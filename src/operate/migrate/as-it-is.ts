// Whether a PV or a snapshot that Stowage would serve as it is really works, by the controller's and the node's own checks.
import { typeReplacing } from "../../backends/backend-type.ts";
import { mapLimited } from "../../base/async.ts";
import { isOutage, type Failure } from "../../base/failure.ts";
import { UnusableSecret } from "../../cluster/credentials.ts";
import {
  failed,
  isFailure,
  ok,
  outcomeOf,
  problem,
  unchecked,
  type Entry,
  type Verdict,
} from "../../cluster/findings.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { locateSnapshot, notShown } from "../../controllers/snapshot/locate.ts";
import { keyOf } from "../../kube/objects.ts";
import { isManaged, type PV } from "../../records/pv.ts";
import type { SnapshotContent } from "../../records/snapshot.ts";
import { PARALLEL_READS } from "../audit/inventory.ts";
import { checkUsable } from "../doctor/volumes.ts";
import { homeOfPeer } from "./assess.ts";

const OTHER_NAME = "To keep the old driver for it, install Stowage under another name: see docs/migration.md.";

/** `undefined` if nothing stands in the way. */
export async function judgeServed(view: ClusterView, pv: PV): Promise<Verdict | undefined> {
  if (!isManaged(pv)) return undefined;
  const unusable = checkUsable(view, pv);
  if (unusable) return problem(`no pod could use it, because ${unusable.message}`, `${unusable.fix} ${OTHER_NAME}`);
  const { record, legacy, ours, access } = pv.details;
  if (record || !legacy || !(ours || access.isHotPlugged)) return undefined;
  const { backends, task } = view;
  const found = await outcomeOf(ours ? backends.locateAdoptable(pv, legacy, task) : backends.endpointOf(pv, task));
  return isFailure(found) ? judgeLookUp(view, found) : undefined;
}

/** The contents of our driver that Stowage has not looked up yet, and those of another whose volumes it has taken. */
export function planSnapshots(view: ClusterView): Promise<Entry[]> {
  const { csiDriver } = view.names;
  const entryFor = async (content: SnapshotContent): Promise<Entry[]> => {
    const { driver, handle, record } = content;
    if (driver !== csiDriver) return mustFollow(view, content) ? [describeLeft(view, content)] : [];
    if (!handle || record) return [];
    const found = await outcomeOf(locateSnapshot({ cluster: view, backends: view.backends }, handle, view.task));
    const failure = found ? (isFailure(found) ? found : found.snapshot.fault) : notShown(content, handle);
    const verdict = failure ? judgeLookUp(view, failure) : ok("Stowage can restore it and delete it");
    return [{ ...about(content), code: verdict.status === "problem" ? "will-not-work" : "snapshot-works", ...verdict }];
  };
  return mapLimited(view.contents.values(), PARALLEL_READS, entryFor).then((entries) => entries.flat());
}

/** Whether it is a replaced driver's, and no other Stowage serves that name. */
function mustFollow(view: ClusterView, { driver }: SnapshotContent): boolean {
  const type = typeReplacing(view.backendTypes, driver);
  const isNamed = view.ownClasses.some(({ location }) => location?.backendType === type);
  return type !== undefined && isNamed && !homeOfPeer(view, driver);
}

/** The snapshots of a migrated volume that still name its old driver. */
export function snapshotsLeftBy(view: ClusterView, volumeId: string): Entry[] {
  const left = view.contentsOfVolume(volumeId).filter(({ driver }) => driver !== view.names.csiDriver);
  return left.map((content) => describeLeft(view, content));
}

function describeLeft({ names }: ClusterView, content: SnapshotContent): Entry {
  const patch = `kubectl patch volumesnapshotcontent ${content.name} --type=merge -p '{"spec":{"driver":"${names.csiDriver}"}}'`;
  const verdict = problem(
    `only ${content.driver} can restore it or delete it`,
    `Give it to Stowage with its volume: ${patch}`,
  );
  return { ...about(content), code: "snapshot-replace", ...verdict };
}

function about({ name, handle, snapshot }: SnapshotContent): Pick<Entry, "group" | "subject" | "facts"> {
  return { group: "Snapshots", subject: `${name} (${keyOf(snapshot)})`, facts: { content: name, snapshotId: handle } };
}

/** Before the Secret has been copied, or from where the back end cannot be reached, nothing is known either way. */
function judgeLookUp({ lease }: ClusterView, failure: Failure): Verdict {
  if (isOutage(failure)) return unchecked(`it could not be looked up: ${failure.message}`, failure.fix);
  if (lease || !(failure instanceof UnusableSecret)) return failed(failure);
  const detail = "nothing in it stands in the way, but the back end has not been asked about it";
  return unchecked(detail, "Copy the Secret, as the steps below say, and run this again.");
}
