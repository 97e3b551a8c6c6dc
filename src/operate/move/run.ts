// One run of one move: its record, and its way to read, write and wait.
import type { V1PersistentVolume, V1PersistentVolumeClaim } from "@kubernetes/client-node";
import { sleep } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { tolerate } from "../../kube/errors.ts";
import { identityOf, keyOf, patchFor, targetOf, type Edit, type Wire } from "../../kube/objects.ts";
import { CLAIMS, EVENTS, PVS, type Resource } from "../../kube/resources.ts";
import { KEYS } from "../../records/keys.ts";
import { readMove, type Move } from "../../records/move.ts";

export type RawPV = Wire<V1PersistentVolume>;
export type RawClaim = Wire<V1PersistentVolumeClaim>;

const POLL_MS = 100;
/** Nothing is down during the first pass, which may take hours. */
const SLOW_POLL_MS = 1_000;
/** A wait this short is part of normal work, and needs no advice. */
const ROUTINE_WAIT_MS = 2_000;

export interface How {
  timeoutMs: number;
  interrupt: AbortSignal;
}

/** What a step waits for. One with no fix is work that goes on, and has no time limit. */
export interface Wait {
  what: string;
  fix?: string;
}

/** Another run has the move now, so this one must not even undo it. */
export class Superseded extends Failure {}

export class Run {
  readonly view: ClusterView;
  readonly pvName: string;
  readonly how: How;
  move: Move;
  /** It runs between the looks of every wait, and throws to end that wait. */
  guard?: () => Promise<unknown>;

  constructor(view: ClusterView, pvName: string, move: Move, how: How) {
    this.view = view;
    this.pvName = pvName;
    this.move = move;
    this.how = how;
  }

  get claimKey(): string {
    return keyOf(this.move.claim);
  }

  /** The PV that the data leaves, provided that this run still has the move. */
  async source(): Promise<RawPV> {
    const pv = await this.pv(this.pvName);
    const move = pv && readMove(pv);
    if (!pv || move?.runner !== this.move.runner) {
      throw new Superseded("Conflict", `another command has taken the move over, or has changed PV ${this.pvName}`, {
        fix: `See how it stands: stowage move ${this.claimKey}`,
      });
    }
    this.move = move;
    return pv;
  }

  pv(name: string): Promise<RawPV | undefined> {
    return this.view.client.get({ resource: PVS, name });
  }

  /** An object in the claim's namespace. */
  get<T>(resource: Resource, name: string): Promise<Wire<T> | undefined> {
    return this.view.client.get({ resource, namespace: this.move.claim.namespace, name });
  }

  claim(name = this.move.claim.name): Promise<RawClaim | undefined> {
    return this.get(CLAIMS, name);
  }

  /** Creates an object in the claim's namespace, unless it is there. */
  async ensure(resource: Resource, object: object): Promise<void> {
    await this.view.client.create({ resource, namespace: this.move.claim.namespace }, object).catch(tolerate(409));
  }

  /** It fails with a conflict if the object has changed since it was read, and the phase then starts again. */
  edit<T>(resource: Resource, object: Wire<T>, edit: Edit): Promise<Wire<T>> {
    return this.view.client.patch(targetOf(resource, object.metadata), patchFor(identityOf(object), edit));
  }

  async record(changes: Partial<Move>): Promise<void> {
    const pv = await this.source();
    const move = { ...this.move, ...changes };
    await this.edit(PVS, pv, { annotations: { [KEYS.move]: JSON.stringify(move) } });
    this.move = move;
  }

  /** Removes the record, and gives the PV its own policy again. */
  async end(): Promise<void> {
    const spec = { persistentVolumeReclaimPolicy: this.move.policy };
    await this.edit(PVS, await this.source(), { annotations: { [KEYS.move]: null }, spec });
  }

  /** Looks until there is nothing to wait for. */
  async until(look: () => Promise<Wait | undefined>): Promise<void> {
    const { timeoutMs, interrupt } = this.how;
    for (let since = performance.now(); ;) {
      const began = performance.now();
      const wait = await look();
      if (!wait) return;
      const { what, fix } = wait;
      const { phase } = this.move;
      this.view.caller.progress(`${this.claimKey}: ${what}${fix && began - since > ROUTINE_WAIT_MS ? `. ${fix}` : ""}`);
      if (interrupt.aborted && (phase === "copying" || phase === "stopping"))
        throw new Failure("Timeout", "the command was interrupted", { fix: "Run it again when it suits." });
      if (!fix) since = performance.now();
      else if (performance.now() - since > timeoutMs)
        throw new Failure("Timeout", `after ${timeoutMs / 1000} s, ${what}`, { fix });
      // A look that is slow, as in a namespace with many pods, is not repeated at once.
      await sleep(Math.max(phase === "copying" ? SLOW_POLL_MS : POLL_MS, performance.now() - began));
      await this.source();
      await this.guard?.();
    }
  }

  /** The claim's users see an event, and not this command's output. A move does not fail for the lack of one. */
  async tell(reason: "Moving" | "Moved" | "MoveUndone", message: string): Promise<void> {
    const write = async (): Promise<void> => {
      const { namespace, name, uid } = (await this.claim())?.metadata ?? this.move.claim;
      const now = new Date().toISOString();
      await this.ensure(EVENTS, {
        metadata: { generateName: `stowage-move-${this.move.id}.` },
        involvedObject: { apiVersion: "v1", kind: CLAIMS.kind, namespace, name, uid },
        type: reason === "MoveUndone" && this.move.failure ? "Warning" : "Normal",
        source: { component: "stowage-move" },
        reason,
        message,
        count: 1,
        firstTimestamp: now,
        lastTimestamp: now,
      });
    };
    await write().catch(() => undefined);
  }
}
