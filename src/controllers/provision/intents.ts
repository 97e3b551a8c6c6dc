import type { ClassConfig } from "../../backends/backend-type.ts";
import type { BackendRef } from "../../cluster/endpoints.ts";
import { freeGid } from "../../lifecycle/ensure.ts";
import { clearIntent, intentText, recordIntent, type Claim } from "../../records/claim.ts";
import type { Context } from "../controller.ts";

/** `absent`: it made no volume. `delivered`: its create has arrived, so its deadline need not be waited out. */
type State = "absent" | "delivered";

/** Writes and clears intents, and remembers what this process knows of each. Losing that memory costs only time. */
export class Intents {
  readonly #context: Context;
  readonly #known = new Map<string, { text: string; state: State }>();
  /** Group ids of intents that are being written. */
  readonly #gidsInFlight = new Set<number>();

  constructor(context: Context) {
    this.#context = context;
  }

  stateOf({ uid, intent }: Claim): State | undefined {
    const known = this.#known.get(uid);
    return known?.text === intent?.text ? known?.state : undefined;
  }

  learn({ uid, intent }: Claim, state: State): void {
    if (intent) this.#known.set(uid, { text: intent.text, state });
  }

  forget({ uid }: Claim): void {
    this.#known.delete(uid);
  }

  async record(
    claim: Claim,
    backendRef: BackendRef,
    deadline: number,
    gidRange: ClassConfig["gidRange"],
  ): Promise<Claim> {
    const { cluster, report, leaderGuard } = this.#context;
    const earlier = claim.intent?.parsed;
    const isTaken = (gid: number): boolean =>
      this.#gidsInFlight.has(gid) || (gid !== earlier?.gid && cluster.isGidTaken(gid));
    const gid = gidRange && freeGid(gidRange, isTaken);
    const text = intentText({ attempt: (earlier?.attempt ?? 0) + 1, ...backendRef, deadline, gid });
    // Until the create is sent, this intent is known to be empty, even if the reply to its write is lost.
    this.#known.set(claim.uid, { text, state: "absent" });
    if (gid) this.#gidsInFlight.add(gid);
    try {
      return await report.step("intent", "record the intent on the claim", () =>
        cluster.claims.edit(claim, recordIntent(cluster.names, text), leaderGuard),
      );
    } finally {
      if (gid) this.#gidsInFlight.delete(gid);
    }
  }

  async release(claim: Claim): Promise<void> {
    const { cluster, report, leaderGuard } = this.#context;
    await report.step("release", "remove the finalizer from the claim", () =>
      cluster.claims.edit(claim, clearIntent(cluster.names, claim), leaderGuard),
    );
    this.forget(claim);
  }
}
