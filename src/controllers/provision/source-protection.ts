// A finalizer keeps a claim or a VolumeSnapshot while it is copied. It is removed when no unfinished claim has that
// source, whether those claims were bound or deleted.
import { snapshotsOf, type BackendType } from "../../backends/backend-type.ts";
import type { Backend, Call, Source } from "../../backends/backend.ts";
import { Failure } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { checkSize, type ClaimSource } from "../../cluster/sources.ts";
import { onCopyChanged, unfinishedCopies } from "../../cluster/users.ts";
import type { Edit, Stored } from "../../kube/objects.ts";
import { CLAIMS, SNAPSHOTS, type Resource } from "../../kube/resources.ts";
import type { WatchCache } from "../../kube/watch-cache.ts";
import { sourceKey, type Claim } from "../../records/claim.ts";
import { CLONE_SOURCE_FINALIZER, RESTORE_SOURCE_FINALIZER } from "../../records/keys.ts";
import { withoutFinalizer, type VolumeSnapshot } from "../../records/snapshot.ts";
import type { Context, Controller, Worker } from "../controller.ts";
import { about } from "../events.ts";

/** Puts the finalizer on the source, and resolves with the source as its back end shows it. */
export async function holdSource(
  { cluster, leaderGuard }: Context,
  { backend, backendType }: { backend: Backend; backendType: BackendType },
  claim: Claim,
  source: ClaimSource,
  call: Call,
): Promise<Source> {
  if (source.kind === "volume" && !source.claim.isCloneSource) {
    await cluster.claims.edit(source.claim, { addFinalizer: CLONE_SOURCE_FINALIZER }, leaderGuard);
  } else if (source.kind === "snapshot" && !source.snapshot.finalizers.includes(RESTORE_SOURCE_FINALIZER)) {
    const finalizers = [...source.snapshot.finalizers, RESTORE_SOURCE_FINALIZER];
    await cluster.snapshots.edit(source.snapshot, { finalizers }, leaderGuard);
  }
  const what = `${source.kind} ${source.id}`;
  const found = await readSource(backend, source, call);
  if (!found) {
    throw new Failure("NotFound", `the back end of class ${claim.className} does not show ${what}`, {
      fix: "Use a class that has the Secret of the source's class. If that is so already, someone has deleted or renamed the source there.",
    });
  }
  const objection = (found.kind === "snapshot" && found.fault) || checkSize(claim, backendType, what, found.bytes);
  if (objection) throw objection;
  return found;
}

export async function readSource(backend: Backend, { kind, id }: ClaimSource, call: Call): Promise<Source | undefined> {
  if (kind === "snapshot")
    return snapshotsOf(backend)
      .get(id, call)
      .then((found) => found && { ...found, kind });
  return backend.volumes.get(id, call).then((found) => found && { ...found, kind });
}

interface Kind<T extends Stored> {
  resource: Resource;
  cache: Pick<WatchCache<never, T>, "get" | "values" | "subscribe" | "edit">;
  /** It has the finalizer, and is ours: other drivers' sidecars use the same one. */
  isHeld(source: T): boolean;
  release(source: T): Edit;
}

export function cloneSources(cluster: Cluster): Kind<Claim> {
  return {
    resource: CLAIMS,
    cache: cluster.claims,
    isHeld: ({ isCloneSource, volumeName = "" }) => isCloneSource && cluster.pvs.get(volumeName)?.details !== undefined,
    release: () => ({ removeFinalizers: [CLONE_SOURCE_FINALIZER] }),
  };
}

export function restoreSources({ snapshots, contents, names }: Cluster): Kind<VolumeSnapshot> {
  return {
    resource: SNAPSHOTS,
    cache: snapshots,
    // If the content is gone there is nothing left to protect, so the finalizer goes whichever driver set it.
    isHeld: ({ finalizers, contentName = "" }) =>
      finalizers.includes(RESTORE_SOURCE_FINALIZER) &&
      contents.synced &&
      (contents.get(contentName)?.driver ?? names.csiDriver) === names.csiDriver,
    release: (snapshot) => withoutFinalizer(snapshot, RESTORE_SOURCE_FINALIZER),
  };
}

/** Lifts the finalizer once no copy needs it, and says which do while it holds up a delete. */
export class SourceController<T extends Stored & { deleting: boolean }> implements Controller<T> {
  readonly cache: Kind<T>["cache"];
  readonly #context: Context;
  readonly #kind: Kind<T>;

  constructor(context: Context, kind: Kind<T>) {
    this.#context = context;
    this.#kind = kind;
    this.cache = kind.cache;
  }

  needsWork(source: T): boolean {
    return this.#kind.isHeld(source);
  }

  watch({ review, reviewAll }: Worker): void {
    const { cluster, leader } = this.#context;
    const prefix = sourceKey(this.#kind.resource, "");
    onCopyChanged(cluster, leader.signal, (source) => source.startsWith(prefix) && review(source.slice(prefix.length)));
    cluster.snapshotApi.subscribe(leader.signal, reviewAll);
  }

  async reconcile(source: T): Promise<void> {
    const { cluster, report, leaderGuard } = this.#context;
    const { resource, isHeld, release } = this.#kind;
    if (!isHeld(source)) return;
    const copies = unfinishedCopies(cluster, sourceKey(resource, source.key));
    if (copies.length === 0) return void (await this.cache.edit(source, release(source), leaderGuard));
    if (!source.deleting) return;
    const names = excerpt(copies.map(({ name }) => name).join(", "));
    const failure = new Failure("InUse", `it is being copied to claim ${names}, so it stays for now`, {
      fix: "It goes once that claim is bound or deleted.",
    });
    report.tell(about(resource, source), "SourceInUse", failure.explanation, { once: true });
  }

  async recordFailure(source: T, failure: Failure): Promise<void> {
    this.#context.report.fail([about(this.#kind.resource, source)], "SourceInUse", failure);
  }
}
