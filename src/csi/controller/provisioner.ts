// Creates, grows and deletes volumes and snapshots for Nomad. It can record an attempt only in memory, so it searches
// before every create, and assumes that the process before it had an attempt in flight.
import { snapshotsOf, type ClassConfig } from "../../backends/backend-type.ts";
import type { Attempt, Backend, Call, Snapshot, SnapshotSpec, Volume, VolumeSpec } from "../../backends/backend.ts";
import { ownerTagOf } from "../../backends/shared/marks.ts";
import { UNINTERRUPTED } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import { FURTHEST_DEADLINE_MS, Outcomes, timeAt, type AttemptStore } from "../../lifecycle/attempt.ts";
import {
  ensure,
  freeGid,
  growCopy,
  LATE_CREATE_WINDOW_MS,
  type Creation,
  type Search,
} from "../../lifecycle/ensure.ts";
import { expand } from "../../lifecycle/expand.ts";
import { discard, findMisfit, finishCopy } from "../../lifecycle/fit.ts";
import { findLateTwins, SNAPSHOT_ITEMS, VOLUME_ITEMS, type Item, type ItemKind } from "../../lifecycle/items.ts";
import { removeSnapshot, removeVolume } from "../../lifecycle/remove.ts";
import { Refusal } from "../transport/status.ts";
import type { VolumeId } from "../volume-id.ts";

const LATE_LOOK_PERIOD_MS = 5_000;

/** The caller runs one call at a time for each owner, and for each volume. */
export class Provisioner {
  readonly #backend: Backend;
  readonly #tag: string;
  readonly #outcomes = new Outcomes();
  /** By owner uid or volume id, the attempts of this process that have not succeeded. */
  readonly #attempts = new Map<string, Attempt>();
  /** By owner uid, for creates that may still land: the volume that callers have been given, once there is one. */
  readonly #lateCreates = new Map<string, { until: number; issued?: string }>();
  /** Group ids handed out, by owner uid. A listing does not show a volume that is still being made. */
  readonly #gids = new Map<string, number>();

  constructor(backend: Backend, tag: string) {
    this.#backend = backend;
    this.#tag = tag;
  }

  /** The owner's volume, made now if there is none. */
  async ensure(spec: VolumeSpec, gidRange: ClassConfig["gidRange"], call: Call): Promise<Volume> {
    const { owner, source } = spec;
    let gid: number | undefined;
    const reserveGid = async (): Promise<void> =>
      void (gid ??= gidRange && (await this.#reserveGid(owner.uid, gidRange, call)));
    const wanted = {
      owner,
      isCopy: source !== undefined,
      reads: source,
      spec: () => ({ ...spec, gid }),
    };
    const { item: volume, isJustMade } = await this.#ensure(VOLUME_ITEMS, wanted, call, reserveGid);
    if (source) await finishCopy(this.#backend, volume, { qualities: spec }, call);
    const misfit = await findMisfit(this.#backend, volume, { qualities: spec }, call);
    if (misfit && isJustMade) {
      const prove = async (found = volume): Promise<void> =>
        this.#requireOwned(`volume ${found.id}`, ownerTagOf(found));
      throw await discard(this.#backend, volume, misfit, { ...call, prove });
    }
    if (misfit) {
      const cause = `a volume of that name exists in its scope, but ${misfit.message}`;
      throw new Refusal("ALREADY_EXISTS", cause, "Ask for what that volume has, or choose another name.");
    }
    return source ? growCopy(this.#backend, volume, spec.bytes, { ...call, isRetry: true }) : volume;
  }

  async ensureSnapshot(spec: SnapshotSpec, call: Call): Promise<Snapshot> {
    const reads = { kind: "volume", id: spec.source.id } as const;
    const wanted = { owner: spec.owner, isBackup: spec.backup && true, reads, spec: () => spec };
    return (await this.#ensure(SNAPSHOT_ITEMS, wanted, call)).item;
  }

  /** Like `remove`. */
  async removeSnapshot({ id, location, tag }: VolumeId, call: Call): Promise<void> {
    const snapshot = await snapshotsOf(this.#backend).get(id, call);
    const target = snapshot ?? (location && tag === this.#tag ? { id, location } : undefined);
    const prove = async (found: Snapshot | undefined): Promise<void> =>
      this.#requireOwned(`snapshot ${id}`, found ? found.owner?.tag : this.#tag);
    if (target) await removeSnapshot(this.#backend, target, { ...call, prove });
  }

  grow(volume: Volume, bytes: number, call: Call): Promise<Volume> {
    this.#requireOwned(`volume ${volume.id}`, ownerTagOf(volume));
    return this.#withAttempts(volume.id, call, undefined, (attempts) =>
      expand(this.#backend, volume, bytes, attempts, { ...call, isRetry: true }),
    );
  }

  /** Resolves when the volume is proven gone, or when the id is none that this deployment could have issued. */
  async remove({ id, location, tag }: VolumeId, call: Call): Promise<void> {
    const volume = await this.#backend.volumes.get(id, call);
    // A volume that is not visible may still exist, so its location is asked for proof. If it shows again, `prove`
    // checks its mark.
    const target = volume ?? (location && tag === this.#tag ? { id, location } : undefined);
    if (!target) return;
    const prove = async (found: Volume | undefined): Promise<void> =>
      this.#requireOwned(`volume ${id}`, found ? ownerTagOf(found) : this.#tag);
    await prove(volume);
    await removeVolume(this.#backend, target, { ...call, prove });
    if (volume?.owner) this.#gids.delete(volume.owner.uid);
    this.#forget(id);
  }

  async #ensure<Spec, T extends Item>(
    kind: ItemKind<Spec, T>,
    wanted: Pick<Creation<Spec>, "owner" | "isCopy" | "isBackup" | "reads" | "spec">,
    call: Call,
    onSave?: () => Promise<void>,
  ): Promise<{ item: T; isJustMade: boolean }> {
    const { uid } = wanted.owner;
    const watchForLateCreate = async (): Promise<void> => {
      if (this.#attempts.has(uid)) this.#watchForLateCreate(uid, () => this.#removeUnissued(kind, wanted));
    };
    const creation = { ...call, ...wanted, mayExist: true, isRetry: true, isRecorded: () => false, watchForLateCreate };
    const { items: found, isJustMade } = await this.#withAttempts(uid, call, onSave, (attempts) =>
      ensure(this.#backend, kind.store(this.#backend), attempts, creation),
    );
    const late = this.#lateCreates.get(uid);
    const item =
      found.find(({ id }) => id === late?.issued) ?? found.reduce((one, other) => (one.id < other.id ? one : other));
    if (late) late.issued = item.id;
    return { item, isJustMade };
  }

  #requireOwned(what: string, tag: string | undefined): void {
    if (tag === this.#tag) return;
    throw new Failure("NotOwned", `${excerpt(what, 100)} was not made by this plugin, so it was left as it is`, {
      fix: "Use the plugin whose PROVISIONER_NAME made it, or the back end's own tools. Deregistering is always safe.",
    });
  }

  async #withAttempts<T>(
    key: string,
    call: Call,
    onSave: (() => Promise<void>) | undefined,
    change: (attempts: AttemptStore) => Promise<T>,
  ): Promise<T> {
    // An earlier process set its last deadline before this one started.
    const startedAt = (await timeAt(this.#backend, call)) - performance.now();
    const latest = this.#attempts.get(key) ?? { deadline: startedAt + FURTHEST_DEADLINE_MS };
    const attempts = this.#outcomes.store(key, latest, async (attempt) => {
      this.#attempts.set(key, attempt);
      await onSave?.();
    });
    try {
      const result = await change(attempts);
      this.#forget(key);
      return result;
    } catch (error) {
      if (attempts.latest().outcome === "known") {
        this.#forget(key);
        this.#gids.delete(key);
      }
      throw error;
    }
  }

  #forget(key: string): void {
    this.#attempts.delete(key);
    this.#outcomes.forget(key);
  }

  #watchForLateCreate(uid: string, removeUnissued: () => Promise<void>): void {
    const watched = this.#lateCreates.get(uid);
    const late = Object.assign(watched ?? {}, { until: Date.now() + LATE_CREATE_WINDOW_MS });
    this.#lateCreates.set(uid, late);
    if (watched) return;
    const look = async (): Promise<void> => {
      await removeUnissued().catch(() => undefined);
      if (Date.now() < late.until) setTimeout(look, LATE_LOOK_PERIOD_MS).unref();
      else this.#lateCreates.delete(uid);
    };
    setTimeout(look, LATE_LOOK_PERIOD_MS).unref();
  }

  /** Removes a second item of the owner, but only beside the one that callers know. */
  async #removeUnissued<T extends Item>(
    kind: ItemKind<never, T>,
    { owner, isCopy, isBackup }: Pick<Search, "owner" | "isCopy" | "isBackup">,
  ): Promise<void> {
    const issued = (): string | undefined => this.#lateCreates.get(owner.uid)?.issued;
    const call = { signal: UNINTERRUPTED, isRecorded: () => false, isCopy, isBackup };
    const found = await findLateTwins(this.#backend, kind, owner, call);
    const kept = found.find(({ id }) => id === issued());
    const prove = async (): Promise<void> => {
      if (issued() !== kept?.id) throw new Error("another has been issued");
    };
    for (const item of kept ? found.filter((one) => one !== kept) : []) {
      await kind.remove(this.#backend, item, { ...call, prove });
    }
  }

  async #reserveGid(uid: string, range: { min: number; max: number }, call: Call): Promise<number> {
    this.#gids.delete(uid);
    const { items } = await this.#backend.volumes.list(call);
    const taken = new Set([...items.map((volume) => volume.gid), ...this.#gids.values()]);
    const gid = freeGid(range, (candidate) => taken.has(candidate));
    this.#gids.set(uid, gid);
    return gid;
  }
}
