// Creates, grows and deletes volumes with nowhere to record an intent. It looks before every change instead, once
// any earlier attempt, its own or a predecessor's, has run out of time.
import type { Backend, Call, Volume, VolumeSpec } from "../../backends/backend.ts";
import { asFailure, Failure } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import { attemptChange, FURTHEST_DEADLINE_MS } from "../../lifecycle/attempt.ts";
import { freeGid } from "../../lifecycle/ensure.ts";
import { removeVolume } from "../../lifecycle/remove.ts";
import type { VolumeId } from "../volume-id.ts";

/** The caller runs one call at a time for each owner, and for each volume. */
export class Provisioner {
  readonly #backend: Backend;
  readonly #tag: string;
  /** The deadlines of changes whose outcome is unknown, by owner uid or volume id. */
  readonly #inDoubt = new Map<string, number>();
  /** Group ids handed out, by owner uid. A listing does not show a volume that is still being made. */
  readonly #gids = new Map<string, number>();

  constructor(backend: Backend, tag: string) {
    this.#backend = backend;
    this.#tag = tag;
  }

  /** The owner's volume, made now if there is none. */
  async ensure(spec: VolumeSpec, gidRange: { min: number; max: number } | undefined, call: Call): Promise<Volume> {
    const { uid } = spec.owner;
    const deadline = await this.#latestDeadline(uid, call);
    const found = await this.#backend.settle(spec.owner, { ...call, deadline, accountedFor: () => false });
    this.#inDoubt.delete(uid);
    const [existing] = found.toSorted((one, other) => one.id.localeCompare(other.id));
    if (existing) return existing;

    this.#gids.delete(uid);
    const gid = gidRange && (await this.#reserveGid(uid, gidRange, call));
    try {
      return await this.#change(uid, call, (job) => this.#backend.create({ ...spec, gid, isRetry: true }, job));
    } catch (error) {
      if (!this.#inDoubt.has(uid)) this.#gids.delete(uid);
      throw error;
    }
  }

  async grow(volume: Volume, bytes: number, call: Call): Promise<Volume> {
    const { expander } = this.#backend;
    if (!expander) throw new Failure("InvalidInput", "this back end cannot grow volumes", { fix: "Make a new one." });
    this.#requireOwned(volume.id, volume.owner?.tag);
    await expander.settle(volume, { ...call, deadline: await this.#latestDeadline(volume.id, call) });
    return this.#change(volume.id, call, (job) => expander.expand(volume, bytes, job));
  }

  /** Resolves when the volume is proven gone, or when the id is none that this deployment could have issued. */
  async remove({ id, location, tag }: VolumeId, call: Call): Promise<void> {
    const volume = await this.#backend.inspect(id, call);
    // Out of sight is not gone, so the back end that held it is asked for proof. No volume has an empty name, so one
    // that comes back into sight meanwhile is refused until a repeated call has read its mark.
    const target = volume ?? (location && tag === this.#tag ? { id, name: "", location } : undefined);
    if (!target) return;
    const prove = async (): Promise<void> => this.#requireOwned(id, volume ? volume.owner?.tag : tag);
    await prove();
    await removeVolume(this.#backend, target, { ...call, prove });
    if (volume?.owner) this.#gids.delete(volume.owner.uid);
    this.#inDoubt.delete(id);
  }

  #requireOwned(id: string, tag: string | undefined): void {
    if (tag === this.#tag) return;
    throw new Failure("NotOwned", `volume ${excerpt(id, 80)} was not made by this plugin, so it was left as it is`, {
      fix: "Use the plugin whose PROVISIONER_NAME made it, or the back end's own tools. Deregistering is always safe.",
    });
  }

  /** An earlier process set its last deadline before this one started. */
  async #latestDeadline(key: string, call: Call): Promise<number> {
    const startedAt = (await backendTime(this.#backend, call)) - performance.now();
    return Math.max(startedAt + FURTHEST_DEADLINE_MS, this.#inDoubt.get(key) ?? 0);
  }

  async #change(key: string, call: Call, send: (job: DeadlineJob) => Promise<Volume>): Promise<Volume> {
    const record = async (deadline: number): Promise<void> => void this.#inDoubt.set(key, deadline);
    try {
      const volume = await attemptChange(this.#backend, { ...call, record }, send);
      this.#inDoubt.delete(key);
      return volume;
    } catch (error) {
      const { outcome } = asFailure(error);
      if (outcome === "known") this.#inDoubt.delete(key);
      if (outcome === "unknown-delivered") this.#inDoubt.set(key, 0);
      throw error;
    }
  }

  async #reserveGid(uid: string, range: { min: number; max: number }, call: Call): Promise<number> {
    const listed = (await this.#backend.list(call)).map((volume) => volume.gid);
    const taken = new Set([...listed, ...this.#gids.values()]);
    const gid = freeGid(range, (candidate) => taken.has(candidate));
    this.#gids.set(uid, gid);
    return gid;
  }
}
