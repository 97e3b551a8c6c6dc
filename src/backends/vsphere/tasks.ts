import * as z from "zod/mini";
import { UNINTERRUPTED } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import type { Call } from "../backend.ts";
import { onSharedTicks, Pending, rethrowAsDelivered, waitFor } from "../shared/polling.ts";
import { explained } from "../shared/progress.ts";
import { SharedRead } from "../shared/shared-read.ts";
import { Fault, LocalizedFault } from "./faults.ts";
import { readListed, readObjects, type Found } from "./properties.ts";
import { ref } from "./shapes.ts";
import type { Session, Vcenter } from "./vcenter.ts";
import type { Fields, Ref } from "./xml.ts";

/** Tasks are polled often, because a pod waits for each reconfigure and a poll costs vCenter little. */
const TIMING = { gapMs: onSharedTicks(1 / 20) };
const REST_MS = 10;

const Progress = z.object({ "info.state": z.string(), "info.descriptionId": z.string() });
const PROGRESS = { type: "Task", properties: Progress };
const Info = z.object({ state: z.string(), error: z.optional(LocalizedFault), result: z.optional(z.unknown()) });
const INFO = { type: "Task", properties: z.object({ info: Info }) };

export type TaskInfo = z.infer<typeof Info>;
export interface RunningTask {
  ref: Ref;
  /** Such as `VirtualMachine.relocate`. */
  kind: string;
}

export interface TaskRequest {
  method: `${string}_Task`;
  fields(session: Session): Fields;
  /** Runs after any login, just before each sending. If it throws, the request is not sent. */
  guard(): Promise<void> | void;
  /** Completes "vCenter failed to …". */
  purpose: string;
  /** Runs beside the wait for the task's end. */
  started?(task: Ref): Promise<void>;
}

/** Starts vCenter's tasks and waits for them. All pending tasks are polled in one request. */
export class Tasks {
  readonly #vcenter: Vcenter;
  /** Started by this process, which is still waiting for them. */
  readonly #own = new Set<string>();
  readonly #infos = new SharedRead(REST_MS, (tasks: readonly Ref[]) =>
    readObjects(this.#vcenter, INFO, tasks, { signal: UNINTERRUPTED }),
  );
  readonly #recent = new SharedRead(REST_MS, () =>
    readListed(this.#vcenter, PROGRESS, ({ taskManager }) => taskManager, "recentTask", { signal: UNINTERRUPTED }),
  );

  constructor(vcenter: Vcenter) {
    this.#vcenter = vcenter;
  }

  /** Resolves with the task's result. */
  async run({ method, fields, guard, purpose, started }: TaskRequest, call: Call): Promise<unknown> {
    const task = await this.#vcenter.inSession(call, async (session, send) => {
      await guard();
      return send(method, fields(session), ref);
    });
    const outcome = "unknown-delivered";
    this.#own.add(task.id);
    const noted = started?.(task);
    try {
      const waiting = `Waiting for vCenter to ${purpose} (${task.id}).`;
      const info = await this.ended(task, waiting, call).catch((error) => rethrowAsDelivered(error, call));
      if (info?.state === "success") return info.result;
      if (info?.error) throw new Fault(`vCenter failed to ${purpose}`, info.error, this.#vcenter.quote, outcome);
      throw new Failure("Refused", `vCenter no longer knows ${task.id}, which was to ${purpose}`, {
        fix: "vCenter may have restarted. Stowage looks at what became of it, and carries on.",
        outcome,
      });
    } finally {
      this.#own.delete(task.id);
      await noted;
    }
  }

  /** `undefined` for a task that vCenter has forgotten, as it does ten minutes after its end. */
  ended(task: Ref, waiting: string, call: Call): Promise<TaskInfo | undefined> {
    const ending = waitFor(call, TIMING, async () => {
      const info = (await this.#infos.get(task, call.signal)).find((one) => one.ref.id === task.id)?.info;
      return info && !hasEnded(info.state) ? new Pending() : info;
    });
    return explained(call, waiting, ending);
  }

  async runningOn(entity: Ref, call: Call): Promise<RunningTask[]> {
    return onlyRunning(await readListed(this.#vcenter, PROGRESS, () => entity, "recentTask", call));
  }

  /** Tasks that others started, such as this process's predecessor. A running task does not say which disk it is for. */
  async othersRunning(kind: RegExp, { signal }: Call): Promise<RunningTask[]> {
    const running = onlyRunning(await this.#recent.get(undefined, signal));
    return running.filter((task) => kind.test(task.kind) && !this.#own.has(task.ref.id));
  }

  async waitForOthers(kind: RegExp, call: Call): Promise<void> {
    await this.waitForTasks(await this.othersRunning(kind, call), call);
  }

  async waitForTasks(tasks: readonly RunningTask[], call: Call): Promise<void> {
    for (const { ref: task, kind } of tasks) {
      const advice = "If this lasts, look at it in vCenter's task console.";
      await this.ended(task, `Waiting for ${task.id} (${kind}), which may be about this disk. ${advice}`, call);
    }
  }
}

function hasEnded(state: string): boolean {
  return state === "success" || state === "error";
}

function onlyRunning(tasks: readonly Found<z.infer<typeof Progress>>[]): RunningTask[] {
  return tasks
    .filter((task) => !hasEnded(task["info.state"]))
    .map((task) => ({ ref: task.ref, kind: task["info.descriptionId"] }));
}
