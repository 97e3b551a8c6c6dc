// Creates, grows and deletes volumes with nowhere but memory to record an attempt. So it looks before every create,
// and takes any process before it to have had an attempt in flight.
import type { ClassConfig } from "../../backends/backend-type.ts";
import type { Attempt, Backend, Call, Owner, Volume, VolumeSpec } from "../../backends/backend.ts";
import { UNINTERRUPTED } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import { FURTHEST_DEADLINE_MS, Outcomes, timeAt, type AttemptStore } from "../../lifecycle/attempt.ts";
import { ensure, freeGid, LATE_CREATE_WINDOW_MS } from "../../lifecycle/ensure.ts";
import { expand } from "../../lifecycle/expand.ts";
import { removeVolume } from "../../lifecycle/remove.ts";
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
    const { owner } = spec;
    const { uid } = owner;
    let gid: number | undefined;
    const reserveGid = async (): Promise<void> =>
      void (gid ??= gidRange && (await this.#reserveGid(uid, gidRange, call)));
    const found = await this.#withAttempts(uid, call, reserveGid, (attempts) =>
      ensure(this.#backend, this.#backend.volumes, attempts, {
        ...call,
        owner,
        mayExist: true,
        isRetry: true,
        isRecorded: () => false,
        spec: () => ({ ...spec, gid }),
        watchForLateCreate: async () => void (this.#attempts.has(uid) && this.#watchForLateCreate(owner)),
      }),
    );
    const late = this.#lateCreates.get(uid);
    const volume =
      found.find(({ id }) => id === late?.issued) ?? found.reduce((one, other) => (one.id < other.id ? one : other));
    if (late) late.issued = volume.id;
    return volume;
  }

  grow(volume: Volume, bytes: number, call: Call): Promise<Volume> {
    this.#requireOwned(volume.id, volume.owner?.tag);
    return this.#withAttempts(volume.id, call, undefined, (attempts) =>
      expand(this.#backend, volume, bytes, attempts, { ...call, isRetry: true }),
    );
  }

  /** Resolves when the volume is proven gone, or when the id is none that this deployment could have issued. */
  async remove({ id, location, tag }: VolumeId, call: Call): Promise<void> {
    const volume = await this.#backend.volumes.get(id, call);
    // Out of sight is not gone, so the back end that held it is asked for proof. No volume has an empty name, so one
    // that comes back into sight meanwhile is refused until a repeated call has read its mark.
    const target = volume ?? (location && tag === this.#tag ? { id, name: "", location } : undefined);
    if (!target) return;
    const prove = async (found: Volume | undefined): Promise<void> =>
      this.#requireOwned(id, found ? found.owner?.tag : this.#tag);
    await prove(volume);
    await removeVolume(this.#backend, target, { ...call, prove });
    if (volume?.owner) this.#gids.delete(volume.owner.uid);
    this.#forget(id);
  }

  #requireOwned(id: string, tag: string | undefined): void {
    if (tag === this.#tag) return;
    throw new Failure("NotOwned", `volume ${excerpt(id, 80)} was not made by this plugin, so it was left as it is`, {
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

  #watchForLateCreate(owner: Owner): void {
    const watched = this.#lateCreates.get(owner.uid);
    const late = Object.assign(watched ?? {}, { until: Date.now() + LATE_CREATE_WINDOW_MS });
    this.#lateCreates.set(owner.uid, late);
    if (watched) return;
    const look = async (): Promise<void> => {
      await this.#removeUnissued(owner).catch(() => undefined);
      if (Date.now() < late.until) setTimeout(look, LATE_LOOK_PERIOD_MS).unref();
      else this.#lateCreates.delete(owner.uid);
    };
    setTimeout(look, LATE_LOOK_PERIOD_MS).unref();
  }

  /** Removes a second volume of the owner, but only beside the one that callers know. */
  async #removeUnissued(owner: Owner): Promise<void> {
    const issued = (): string | undefined => this.#lateCreates.get(owner.uid)?.issued;
    const call = { signal: UNINTERRUPTED, isRecorded: () => false };
    const found = await this.#backend.volumes.find(owner, call);
    const kept = found.find(({ id }) => id === issued());
    const prove = async (): Promise<void> => {
      if (issued() !== kept?.id) throw new Error("another volume has been issued");
    };
    for (const volume of kept ? found.filter((one) => one !== kept) : []) {
      await removeVolume(this.#backend, volume, { ...call, prove });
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
