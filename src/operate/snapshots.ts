// What the tools say of a VolumeSnapshot and its content.
import { typeReplacing } from "../backends/backend-type.ts";
import { parseSnapshotParameters } from "../backends/snapshot-class.ts";
import { decideContent } from "../controllers/snapshot/decide.ts";
import { checkCsiSource } from "../controllers/snapshot/iscsi.ts";
import { keyOf } from "../kube/objects.ts";
import { SNAPSHOT_CLASSES } from "../kube/resources.ts";
import type { RawSnapshotClass, SnapshotContent, VolumeSnapshot } from "../records/snapshot.ts";
import { asCallers, listAll, type ClusterView } from "../cluster/view.ts";
import {
  failed,
  isFailure,
  note,
  ok,
  outcomeOf,
  problem,
  recorded,
  unchecked,
  type Entry,
  type Verdict,
} from "../cluster/findings.ts";

/** How long the snapshot-controller is given to make a content. */
const CONTENT_PATIENCE_MS = 10_000;

const DUE = {
  create: "Stowage takes the snapshot",
  settle: "Stowage waits for the snapshot that it has asked for, or finds out whether there is one",
  "clear-attempt": "Stowage notes that no create is running",
  "look-up": "Stowage looks for the snapshot at its back ends",
  delete: "Stowage deletes the snapshot",
  release: "Stowage lets the content go, and leaves the snapshot as it is",
};

export function judgeContent(view: ClusterView, content: SnapshotContent): Verdict & Pick<Entry, "facts"> {
  const step = decideContent(view, content);
  const facts = { step: step.do, needsController: step.do in DUE, snapshotId: content.handle };
  if (step.do === "refuse") return { ...failed(step.failure), facts };
  if (step.do === "nothing") {
    return {
      ...(content.isReady ? ok(`snapshot ${content.handle} is ready`) : note(`Stowage does nothing: ${step.why}`)),
      facts,
    };
  }
  return { ...(content.error ? withFix(recorded(content.error), content) : note(DUE[step.do])), facts };
}

/** For one that has no content. Only the cluster's snapshot-controller can give it one. */
export function judgeUnbound(view: ClusterView, snapshot: VolumeSnapshot): Verdict {
  const refusal = checkCsiSource(view, snapshot);
  if (refusal) return failed(refusal);
  if (snapshot.error) return problem(snapshot.error, "Correct the VolumeSnapshot's source or its class.");
  const cause = "the snapshot-controller has not given it a content";
  if (Date.now() - snapshot.createdAt < CONTENT_PATIENCE_MS) return note(cause);
  return problem(cause, "Check that the cluster runs a snapshot-controller, and that the VolumeSnapshotClass exists.");
}

export function contentOf(view: ClusterView, snapshot: VolumeSnapshot): SnapshotContent | undefined {
  return view.contentsNaming(snapshot.key).find((content) => (content.snapshot.uid ?? snapshot.uid) === snapshot.uid);
}

/** Doctor's part: the snapshots of our volumes that are not as they should be. */
export function checkSnapshots(view: ClusterView): Entry[] {
  if (!view.snapshotApi.isReadable) return [];
  const about = { group: "Snapshots", code: "snapshot" };
  const isOfOurs = ({ namespace, claimName = "" }: VolumeSnapshot): boolean =>
    view.pvs.get(view.claims.get(keyOf({ namespace, name: claimName }))?.volumeName ?? "")?.details !== undefined;
  const contents = [...view.contents.values()].filter(({ driver }) => driver === view.names.csiDriver);
  const unbound = [...view.snapshots.values()].filter((one) => isOfOurs(one) && !contentOf(view, one));
  const problems = [
    ...contents.map((content) => ({ ...about, subject: keyOf(content.snapshot), ...judgeContent(view, content) })),
    ...unbound.map((snapshot) => ({ ...about, subject: snapshot.key, ...judgeUnbound(view, snapshot) })),
  ].filter(({ status }) => status === "problem");
  if (problems.length > 0 || contents.length === 0) return problems;
  return [{ ...about, subject: "all", ...ok(`none of ${contents.length} has a fault`) }];
}

/** The VolumeSnapshotClasses of our driver. One is fine if any back end that our classes name takes its parameters. */
export async function checkSnapshotClasses(view: ClusterView): Promise<Entry[]> {
  if (!view.snapshotApi.isServed) return [];
  const about = { group: "VolumeSnapshotClasses", code: "snapshot-class" };
  const classes = await outcomeOf(listAll<RawSnapshotClass>(view.client, { resource: SNAPSHOT_CLASSES }));
  if (isFailure(classes)) return [{ ...about, subject: "all", ...unchecked(classes.message, asCallers(classes).fix) }];
  const named = view.ownClasses.flatMap(({ location }) => location?.backendType ?? []);
  const types = [...named, ...[typeReplacing(view.backendTypes, view.names.provisioner) ?? []].flat()];
  return classes
    .filter(({ driver }) => driver === view.names.csiDriver && types.length > 0)
    .map(({ metadata, parameters = {} }) => {
      const outcomes = types.map((type) => parseSnapshotParameters(type, parameters));
      const best = outcomes.find((outcome) => !isFailure(outcome)) ?? outcomes[0] ?? {};
      const verdict = isFailure(best)
        ? failed(best)
        : ok(`Stowage takes ${best.backup ? "backups" : "snapshots"} for it`);
      return { ...about, subject: metadata.name, ...verdict };
    });
}

/** The snapshot-controller's own errors come with none. */
function withFix(verdict: Verdict, { name }: SnapshotContent): Verdict {
  return { ...verdict, fix: verdict.fix ?? `See kubectl describe volumesnapshotcontent ${name}` };
}
