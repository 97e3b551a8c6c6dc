import type { ClassConfig } from "../../backends/backend-type.ts";
import type { Attempt } from "../../backends/backend.ts";
import type { BackendRef } from "../../cluster/endpoints.ts";
import { Outcomes, type AttemptStore } from "../../lifecycle/attempt.ts";
import { freeGid } from "../../lifecycle/ensure.ts";
import { clearIntent, intentText, recordIntent, type Claim, type Intent } from "../../records/claim.ts";
import type { Context } from "../controller.ts";

/** Writes and clears intents, and remembers what this process knows of each. */
export class Intents {
  readonly #context: Context;
  readonly #outcomes = new Outcomes();
  /** Group ids of intents that are being written. */
  readonly #gidsInFlight = new Set<number>();

  constructor(context: Context) {
    this.#context = context;
  }

  /** Whether the claim has an intent that is known to have made no volume. */
  isEmpty(claim: Claim): boolean {
    return claim.intent !== undefined && this.#outcomes.of(claim.uid, attemptOf(claim)) === "known";
  }

  forget({ uid }: Claim): void {
    this.#outcomes.forget(uid);
  }

  /** `claim()` gives the claim as last written. `beforeNew` gives the claim to put a new intent on, or throws. */
  store(
    started: Claim,
    backendRef: BackendRef,
    { gidRange, beforeNew }: Pick<ClassConfig, "gidRange"> & { beforeNew?(): Claim } = {},
  ): AttemptStore & { claim(): Claim } {
    let claim = started;
    const write = async (attempt: Attempt): Promise<void> => {
      const earlier = claim.intent?.parsed;
      if (earlier?.deadline === attempt.deadline) {
        // The create is on its way, so a change to the claim must not keep its token from being recorded.
        claim = await this.#write(claim, { ...earlier, ...attempt }, true);
      } else claim = await this.#writeNew(beforeNew?.() ?? claim, backendRef, attempt, gidRange);
    };
    return { ...this.#outcomes.store(claim.uid, attemptOf(claim), write), claim: () => claim };
  }

  async removeFinalizer(claim: Claim): Promise<void> {
    const { cluster, report, leaderGuard } = this.#context;
    const lane = claim.phase === "Bound" && !claim.deleting ? "routine" : "work";
    await report.step("release", "remove the finalizer from the claim", () =>
      cluster.claims.edit(claim, clearIntent(cluster.names, claim), { ...leaderGuard, lane }),
    );
    this.forget(claim);
  }

  async #writeNew(
    claim: Claim,
    backendRef: BackendRef,
    { deadline }: Attempt,
    gidRange: ClassConfig["gidRange"],
  ): Promise<Claim> {
    const earlier = claim.intent?.parsed;
    const isTaken = (gid: number): boolean =>
      this.#gidsInFlight.has(gid) || (gid !== earlier?.gid && this.#context.cluster.isGidTaken(gid));
    const gid = gidRange && freeGid(gidRange, isTaken);
    if (gid) this.#gidsInFlight.add(gid);
    try {
      return await this.#write(claim, { attempt: (earlier?.attempt ?? 0) + 1, ...backendRef, deadline, gid }, false);
    } finally {
      if (gid) this.#gidsInFlight.delete(gid);
    }
  }

  #write(claim: Claim, intent: Omit<Intent, "format">, unconditional: boolean): Promise<Claim> {
    const { cluster, report, leaderGuard } = this.#context;
    const edit = { ...recordIntent(cluster.names, intentText(intent)), unconditional };
    return report.step("intent", "record the intent on the claim", () => cluster.claims.edit(claim, edit, leaderGuard));
  }
}

/** An intent that was tampered with may have had any deadline. */
function attemptOf({ intent }: Claim): Attempt | undefined {
  return intent && (intent.parsed ?? { deadline: Infinity });
}
