// Replaces a PV with one of the same name. The claim is never deleted and always names that PV, so nothing can be
// provisioned for it; and no PV is removed or created with any policy but Retain, so nothing can delete the volume.
import type { V1PersistentVolume } from "@kubernetes/client-node";
import { sleep } from "../base/async.ts";
import { Failure } from "../base/failure.ts";
import { hasStatus } from "../kube/errors.ts";
import { targetOf } from "../kube/objects.ts";
import { PVS } from "../kube/resources.ts";
import type { Claim } from "../records/claim.ts";
import type { Journal } from "../records/journal.ts";
import {
  broughtUpToDate,
  noteRebinding,
  readMigratingPV,
  restorePolicy,
  suspendPolicy,
  withPolicySuspended,
  withSafePolicy,
  type MigratingPV,
  type Side,
} from "../records/migration.ts";
import type { ClusterView } from "./view.ts";
import { saveJournal } from "./journals.ts";
import { requireMovable, requireUnusedNow } from "./replace-pv-checks.ts";

const POLL_MS = 50;

/** Each step follows from what the cluster shows, so a run that was cut off anywhere is finished by the next. */
export class Swap {
  readonly #view: ClusterView;
  readonly #name: string;
  readonly #goal: Side;
  readonly #sideOf: (volume: MigratingPV) => Side;
  #journal: Journal;

  /** `sideOf` tells which of the journal's two forms a PV has. */
  constructor(view: ClusterView, journal: Journal, goal: Side, sideOf = ({ side }: MigratingPV): Side => side) {
    this.#sideOf = sideOf;
    this.#view = view;
    this.#name = journal.old.metadata.name;
    this.#goal = goal;
    this.#journal = journal;
  }

  /** Resolves with the PV as it is in the end. */
  async run(timeoutMs: number): Promise<MigratingPV> {
    await this.#begin();
    for (const giveUpAt = performance.now() + timeoutMs; performance.now() < giveUpAt;) {
      const volume = await this.#read();
      try {
        if (!volume) await this.#view.pvs.create(withPolicySuspended(this.#journal[this.#goal]), {});
        else if (this.#mustGo(volume)) await this.#takeDown(volume);
        else if (await this.#finish(volume)) return volume;
      } catch (error) {
        // Controllers write to these objects too. Every write here is conditional, so it is enough to look again.
        if (!hasStatus(error, 404, 409)) throw error;
        await sleep(POLL_MS);
      }
    }
    throw new Failure("Timeout", `Kubernetes has not rebound PV ${this.#name} in ${timeoutMs / 1000} s`, {
      fix: "Check kube-controller-manager, and run this again. The volume is retained meanwhile.",
    });
  }

  #mustGo(volume: MigratingPV): boolean {
    return this.#sideOf(volume) !== this.#goal || (volume.deleting && !this.#journal.finished);
  }

  async #read(): Promise<MigratingPV | undefined> {
    const { client } = this.#view;
    const raw = await client.get<V1PersistentVolume>({ resource: PVS, name: this.#name });
    const volume = raw && readMigratingPV(raw, this.#view);
    if (volume ? volume.volumeId === this.#journal.volumeId : !this.#journal.finished) return volume;
    throw new Failure("NotOwned", `PV ${this.#name} no longer stands for volume ${this.#journal.volumeId}`, {
      fix: "Someone has removed or replaced it. Look for the volume with stowage audit.",
    });
  }

  /** Saves both forms of the PV, and makes sure that the wanted one can be created, before either is touched. */
  async #begin(): Promise<void> {
    const volume = await this.#read();
    let journal = this.#journal;
    if (volume && this.#mustGo(volume)) {
      requireMovable(volume, !journal.finished);
      await requireUnusedNow(this.#view, volume);
      const old = broughtUpToDate(journal.old, volume);
      journal = { ...journal, old, new: withSafePolicy(broughtUpToDate(journal.new, volume), old) };
      await this.#view.client.rehearseCreate({ resource: PVS }, withPolicySuspended(journal[this.#goal]));
    } else if (journal.goal === this.#goal) return;
    this.#journal = await saveJournal(this.#view, { ...journal, goal: this.#goal, finished: false });
  }

  async #takeDown(volume: MigratingPV): Promise<void> {
    const { client, pvs } = this.#view;
    const { uid, resourceVersion, policy, claim, finalizers } = volume;
    if (claim?.uid !== this.#journal[this.#goal].spec.claimRef?.uid) {
      throw new Failure("Conflict", `PV ${this.#name} has just passed to another claim`, { fix: "Run this again." });
    }
    requireMovable(volume, true);
    if (policy !== "Retain") await pvs.edit(volume, suspendPolicy(policy), {});
    else if (!volume.deleting) await client.delete(targetOf(PVS, volume), { uid, resourceVersion });
    else {
      await requireUnusedNow(this.#view, volume);
      await pvs.edit(volume, { removeFinalizers: finalizers }, {});
    }
  }

  /** Resolves with whether there is nothing left to do. */
  async #finish(volume: MigratingPV): Promise<boolean> {
    const claim = await this.#claimOf(volume);
    if (!this.#journal.finished) {
      if (claim && !(await this.#isRebound(volume, claim))) return sleep(POLL_MS).then(() => false);
      this.#journal = await saveJournal(this.#view, { ...this.#journal, finished: true });
    }
    if (!volume.suspendedPolicy) return true;
    // The claim was deleted meanwhile. Whether its data should go is then for a person to say.
    const isAbandoned = volume.claim?.uid !== undefined && !claim;
    await this.#view.pvs.edit(volume, restorePolicy(isAbandoned ? "Retain" : volume.suspendedPolicy), {});
    return false;
  }

  async #claimOf({ claim: reference }: MigratingPV): Promise<Claim | undefined> {
    const claim = reference?.uid ? await this.#view.claims.fetch(reference, {}) : undefined;
    return claim?.uid === reference?.uid && claim?.volumeName === this.#name && !claim.deleting ? claim : undefined;
  }

  /** Annotating the claim also changes its version, so Kubernetes cannot mark it Lost from a stale read with no PV. */
  async #isRebound(volume: MigratingPV, claim: Claim): Promise<boolean> {
    if (volume.phase !== "Bound") return false;
    return (await this.#view.claims.edit(claim, noteRebinding(volume), {})).phase === "Bound";
  }
}
