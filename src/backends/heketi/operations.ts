import * as z from "zod/mini";
import type { Call } from "../backend.ts";
import { refusedFrom } from "./clock.ts";
import type { JobRunner } from "./jobs.ts";
import { Id, listOf } from "./replies.ts";
import type { Session } from "./session.ts";
import { SharedRead } from "../shared/shared-read.ts";

export const READING_OPERATIONS = "Asking Heketi what became of an earlier request. If this lasts, check its health.";
export const OPERATIONS_TIMING = { quietMs: 0, gapMs: (polls: number) => Math.min(250, 20 * polls) };
const STEP = "read Heketi's operations";
/** The time that Heketi needs to count a request whose token it accepted at the last moment. */
const ADMISSION_MS = 200;
const RETAKES = 3;

const Counts = z.object({ in_flight: z.int() });
const Listed = z.object({ id: Id, type_name: z.string(), status: z.string(), sub_status: z.optional(z.string()) });
const LIST = { step: STEP, route: "/operations/pending", schema: z.object({ pendingoperations: listOf(Listed) }) };
const Detail = z.object({ changes: listOf(z.object({ id: z.string() })) });

export type Operation = z.infer<typeof Listed>;

interface Snapshot {
  /** Heketi's clock when the snapshot began. */
  date: number;
  /** In flight, and neither stale nor failed. */
  running: Operation[];
  /** Whether every request that Heketi had accepted by `date` is either listed here or over. */
  complete: boolean;
  /** Whether operations began or ended while it was taken. */
  blurred: boolean;
}

/** What Heketi is working on. */
export class Operations {
  readonly #session: Session;
  readonly #jobs: JobRunner;
  readonly #snapshots = new SharedRead(10, () => this.#takeSharpSnapshot());

  constructor(session: Session, jobs: JobRunner) {
    this.#jobs = jobs;
    this.#session = session;
  }

  snapshot(signal: AbortSignal): Promise<Snapshot> {
    return this.#snapshots.get(undefined, signal);
  }

  /** The ids of the volumes and bricks that an operation changes; `undefined` when it is no longer listed. */
  async targets({ id }: Operation, { signal }: Call): Promise<string[] | undefined> {
    const read = { step: STEP, route: "/operations/pending/:id", id, schema: Detail, signal };
    return (await this.#session.find(read))?.changes.map((change) => change.id);
  }

  /** How many operations of this type are failed or stale. */
  async countAbandoned(type: string, { signal }: Call): Promise<number> {
    const { pendingoperations } = await this.#session.read({ ...LIST, signal });
    return pendingoperations.filter(({ type_name, status }) => type_name === type && status !== "").length;
  }

  /** How long until Heketi should be refusing tokens that carry this deadline. */
  msUntilPast(deadline: number): number {
    return refusedFrom(deadline) + ADMISSION_MS - this.#session.clock.now();
  }

  /** While short jobs keep starting, no snapshot is complete, so our own jobs are held back while it is taken again. */
  async #takeSharpSnapshot(): Promise<Snapshot> {
    let snapshot = await this.#takeSnapshot();
    const isSharp = (): boolean => snapshot.complete || !snapshot.blurred;
    if (isSharp()) return snapshot;
    return this.#jobs.whilePaused(async () => {
      for (let retakes = 0; retakes < RETAKES && !isSharp(); retakes++) snapshot = await this.#takeSnapshot();
      return snapshot;
    });
  }

  /**
   * Lists the operations before and after reading their count. Any in both lists was counted, so a higher count means
   * that a request has been accepted and is not listed yet.
   */
  async #takeSnapshot(): Promise<Snapshot> {
    const before = await this.#listInFlight();
    const { in_flight: counted } = await this.#session.read({ step: STEP, route: "/operations", schema: Counts });
    if (counted === 0) return { date: before.date, running: [], complete: true, blurred: false };
    const { operations } = await this.#listInFlight();
    const throughout = operations.filter(({ id }) => before.operations.some((earlier) => earlier.id === id));
    const running = operations.filter(({ status }) => status === "");
    const blurred = throughout.length < Math.max(before.operations.length, operations.length);
    return { date: before.date, running, complete: counted <= throughout.length, blurred };
  }

  async #listInFlight(): Promise<{ date: number; operations: Operation[] }> {
    const reply = await this.#session.send(LIST);
    const { pendingoperations } = this.#session.parse(reply, LIST);
    return { date: reply.date, operations: pendingoperations.filter((one) => one.sub_status === "in-flight") };
  }
}
