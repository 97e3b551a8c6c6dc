import type { V1ConfigMap } from "@kubernetes/client-node";
import { mapLimited, sleep } from "../../base/async.ts";
import { asFailure } from "../../base/failure.ts";
import { isUsed, usersOf, type Identity } from "../../cluster/users.ts";
import { putEntry } from "../../kube/config-maps.ts";
import { CLAIMS, CONFIG_MAPS, type Target } from "../../kube/resources.ts";
import { LATE_CREATE_WINDOW_MS } from "../../lifecycle/ensure.ts";
import { findLateTwins, type Item, type ItemKind } from "../../lifecycle/items.ts";
import { lateCreatesName, lateCreateText, readLateCreates, type LateCreate } from "../../records/late-creates.ts";
import type { Context } from "../controller.ts";
import { about, isStale, leaseOf, staleRun, type Reason } from "../events.ts";

const TICK_MS = 1_000;
const LONGEST_GAP_MS = 30_000;
const PARALLEL_LOOKS = 16;
/** An entry whose back end cannot be asked for a last look is dropped this long after its time. */
const GRACE_MS = 24 * 3_600_000;

/** What is particular to the late creates of one kind of item. `uid` is the owner's. */
export interface LateTwins<T extends Item> {
  kind: ItemKind<never, T>;
  handles(entry: LateCreate): boolean;
  identify(item: T): Identity;
  /** The references of the item that the cluster has committed to for this owner, if it has. */
  recorded(uid: string, entry: LateCreate): readonly string[] | undefined;
  /** Whether the owner's object still waits, and so would take the item itself at its next try. */
  mayBeTaken(uid: string, entry: LateCreate): Promise<boolean>;
  beforeRemove?(item: T): Promise<void>;
  describe(id: string, entry: LateCreate): string;
  /** The name of the removal in the metric of steps. */
  step: string;
  reasons: { progress: Reason; failure: Reason };
}

/**
 * Keeps looking for the items of creates that were never answered, since such a create can arrive after the search for
 * it. It removes those that the cluster never recorded. Only the leader writes its ConfigMap, so that is not watched.
 */
export class LateCreates {
  readonly #kinds: LateTwins<Item>[] = [];
  readonly #context: Context;
  readonly #entries = new Map<string, LateCreate>();
  readonly #nextLook = new Map<string, number>();
  /** Entries that have changed since they were written. */
  readonly #unsaved = new Set<string>();
  #loading?: Promise<void>;

  constructor(context: Context) {
    this.#context = context;
    void this.#run();
  }

  register<T extends Item>(twins: LateTwins<T>): void {
    this.#kinds.push(twins);
  }

  has({ uid }: { uid: string }): boolean {
    return this.#entries.has(uid);
  }

  /** Resolves once a successor would keep looking too. */
  async watch(uid: string, entry: Omit<LateCreate, "until">): Promise<void> {
    await this.#load();
    const until = Date.now() + LATE_CREATE_WINDOW_MS;
    this.#entries.set(uid, { ...entry, until, kept: this.#entries.get(uid)?.kept ?? entry.kept });
    this.#nextLook.delete(uid);
    await this.#save(uid);
  }

  /** Notes that the owner's object has recorded these references, or with none, that it has gone without an item. */
  keep(uid: string, references: readonly string[]): void {
    const entry = this.#entries.get(uid);
    if (!entry || (entry.kept && references.every((one) => entry.kept?.includes(one)))) return;
    entry.kept = [...new Set([...(entry.kept ?? []), ...references])];
    this.#unsaved.add(uid);
  }

  async #run(): Promise<void> {
    const { leader } = this.#context;
    while (!leader.signal.aborted) {
      // A back end's failure shows on the claims that wait for it, and here only costs a later look.
      const failure = await this.#lookAtAll().catch(asFailure);
      await sleep(Math.max(TICK_MS, failure?.retryAfterMs ?? 0), leader.signal).catch(() => undefined);
    }
  }

  async #lookAtAll(): Promise<void> {
    await this.#load();
    const due = [...this.#entries].filter(([uid]) => Date.now() >= (this.#nextLook.get(uid) ?? 0));
    await mapLimited(due, PARALLEL_LOOKS, async ([uid, entry]) => {
      const now = Date.now();
      const ageMs = now - (entry.until - LATE_CREATE_WINDOW_MS);
      this.#nextLook.set(uid, now + Math.min(LONGEST_GAP_MS, ageMs / 10));
      const failure = await this.#look(uid, entry).catch(asFailure);
      if (now < entry.until + (failure ? GRACE_MS : 0) || this.#entries.get(uid) !== entry) return;
      this.#entries.delete(uid);
      this.#nextLook.delete(uid);
      this.#unsaved.add(uid);
    });
    for (const uid of this.#unsaved) await this.#save(uid);
  }

  async #look(uid: string, entry: LateCreate): Promise<void> {
    const { backends, cluster, leader, ownerTag } = this.#context;
    const twins = this.#kinds.find(({ handles }) => handles(entry));
    const recorded = twins?.recorded(uid, entry);
    if (recorded) this.keep(uid, recorded);
    // An object that still waits takes the item itself, at its next try.
    if (!twins || !entry.kept) return;
    const backend = await backends.open(entry, { dependsOn: () => undefined, interrupt: leader.signal });
    const { isCopy = false, sourceId, isBackup } = entry;
    const isRecorded = (id: string): boolean => isUsed(usersOf(cluster, { references: [id] }));
    const call = { signal: leader.signal, guard: leader.assertHeld, isCopy, sourceId, isBackup, isRecorded };
    for (const item of await findLateTwins(backend, twins.kind, { tag: ownerTag, uid }, call)) {
      const isSurplus = async (): Promise<boolean> => {
        const mayBeTaken = await twins.mayBeTaken(uid, entry);
        if (isUsed(usersOf(cluster, twins.identify(item)))) this.keep(uid, [item.id]);
        return !mayBeTaken && this.#entries.get(uid)?.kept?.includes(item.id) === false;
      };
      const prove = async (): Promise<void> => {
        if (!(await isSurplus())) throw staleRun();
      };
      if (!(await isSurplus())) continue;
      await this.#reportRemoval(uid, entry, twins, item.id, async () => {
        await twins.beforeRemove?.(item);
        await twins.kind.remove(backend, item, { ...call, prove });
      });
    }
  }

  async #reportRemoval(
    uid: string,
    entry: LateCreate,
    { describe, step, reasons }: LateTwins<Item>,
    id: string,
    remove: () => Promise<void>,
  ): Promise<void> {
    const { cluster, report } = this.#context;
    const claim = cluster.claims.get(entry.claim);
    const subject = claim?.uid === uid ? about(CLAIMS, claim) : leaseOf(cluster);
    try {
      await report.step(step, `remove ${describe(id, entry)}`, remove);
      report.tell(subject, reasons.progress, `Removed ${describe(id, entry)}`);
    } catch (error) {
      if (!isStale(error)) report.fail([subject], reasons.failure, asFailure(error));
      throw error;
    }
  }

  get #target(): Target {
    const { names, namespace } = this.#context.cluster;
    return { resource: CONFIG_MAPS, namespace, name: lateCreatesName(names) };
  }

  #load(): Promise<void> {
    const { client, leaderGuard } = this.#context;
    return (this.#loading ??= client.get<V1ConfigMap>(this.#target, leaderGuard).then(
      (raw) => {
        for (const [uid, entry] of raw ? readLateCreates(raw) : []) this.#entries.set(uid, entry);
      },
      (error: unknown) => {
        this.#loading = undefined;
        throw error;
      },
    ));
  }

  async #save(uid: string): Promise<void> {
    const { client, leaderGuard } = this.#context;
    const entry = this.#entries.get(uid);
    this.#unsaved.delete(uid);
    try {
      await putEntry(client, this.#target, uid, entry && lateCreateText(entry), leaderGuard);
    } catch (error) {
      this.#unsaved.add(uid);
      throw error;
    }
  }
}
