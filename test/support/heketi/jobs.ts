import { setTimeout as sleep } from "node:timers/promises";
import { busy, empty, newId, notFound, plain, redirect, refuse } from "./replies.ts";

/** Operations, and the queue through which each one's result is given once. */
export class Jobs {
  #settings;
  #results = new Map();
  #inFlight = new Set();
  #gate;
  operations = new Map();
  mostInFlight = 0;

  constructor(settings) {
    this.#settings = settings;
  }

  /**
   * `build` reserves what the operation needs and returns `{ type, changes, location, work, commit, undo }`.
   * It throws an Error to refuse, which is reported after `refusalPrefix`.
   */
  async start(refusalPrefix, fault, build) {
    if (this.#inFlight.size >= this.#settings.maxInFlight) busy();
    const id = newId();
    this.#inFlight.add(id);
    this.mostInFlight = Math.max(this.mostInFlight, this.#inFlight.size);
    if (fault.unlistedUntil) await fault.unlistedUntil;
    if (!this.#inFlight.has(id)) refuse(503, "restarted");
    let operation;
    try {
      if (this.#settings.readOnlyDatabase) throw new Error("database is in read-only mode");
      operation = { ...build(), id, status: "" };
    } catch (error) {
      this.#inFlight.delete(id);
      throw error.reply ? error : refuse(500, `${refusalPrefix}: ${error.message}`);
    }
    this.operations.set(id, operation);
    const job = newId();
    if (!fault.forgetJob) this.#results.set(job, undefined);
    void this.#run(operation, fault).then((result) => this.#results.has(job) && this.#results.set(job, result));
    return empty(202, { location: `/queue/${job}` });
  }

  async #run(operation, fault) {
    const ms = fault.jobMs ?? this.#settings.jobMs;
    if (ms > 0) await sleep(ms, undefined, { ref: false });
    if (fault.jobUntil) await fault.jobUntil;
    while (this.#gate) await this.#gate.opened;
    let problem = fault.jobError;
    try {
      if (problem === undefined && this.#inFlight.has(operation.id)) await operation.work?.();
    } catch (error) {
      problem = error.message;
    }
    if (!this.#inFlight.delete(operation.id)) return undefined;
    if (problem !== undefined && fault.leaveFailed) operation.status = "failed";
    else {
      this.operations.delete(operation.id);
      if (problem === undefined) operation.commit();
      else operation.undo();
    }
    if (problem !== undefined) return plain(500, problem);
    return operation.location ? redirect(303, operation.location) : empty(204);
  }

  poll(job) {
    if (!this.#results.has(job)) notFound();
    const result = this.#results.get(job);
    if (!result) return empty(200, { "x-pending": "true" });
    this.#results.delete(job);
    return result;
  }

  hold() {
    if (this.#gate) return;
    const gate = {};
    gate.opened = new Promise((resolve) => (gate.open = resolve));
    this.#gate = gate;
  }

  release() {
    this.#gate?.open();
    this.#gate = undefined;
  }

  restart() {
    this.#results.clear();
    this.#inFlight.clear();
    for (const operation of this.operations.values()) operation.status ||= "stale";
  }

  /** Finishes stale and failed deletes, and rolls back everything else that is stale or failed. */
  cleanUp() {
    for (const operation of this.operations.values()) {
      if (!operation.status) continue;
      this.operations.delete(operation.id);
      if (operation.type.startsWith("delete")) operation.commit();
      else operation.undo();
    }
  }

  cleanUpAsJob() {
    this.cleanUp();
    const job = newId();
    this.#results.set(job, empty(204));
    return empty(202, { location: `/queue/${job}` });
  }

  counts() {
    const having = (status) => [...this.operations.values()].filter((one) => one.status === status).length;
    const [stale, failed, fresh] = ["stale", "failed", ""].map(having);
    return { total: this.operations.size, in_flight: this.#inFlight.size, stale, failed, new: fresh };
  }

  list() {
    return [...this.operations.values()].map(({ id, type, status }) => {
      return { id, type_name: type, status, sub_status: this.#inFlight.has(id) ? "in-flight" : "" };
    });
  }

  detail(id) {
    const { type, status, changes } = this.operations.get(id) ?? refuse(404, `Id not found: ${id}`);
    return { id, type_name: type, status, sub_status: "", changes };
  }
}
