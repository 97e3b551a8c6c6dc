// A VM takes one reconfigure at a time, and each takes seconds. So the changes that wait for one are sent together.
import { abortable, backOffMs, deferred, UNINTERRUPTED, type Deferred } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import type { Call } from "../backend.ts";
import { freshGuard } from "../shared/guards.ts";
import { Pending, rethrowAsDelivered, waitFor } from "../shared/polling.ts";
import { explained } from "../shared/progress.ts";
import { DeviceChanges, type DiskChange } from "./devices.ts";
import { Fault } from "./faults.ts";
import type { RunningTask, Tasks } from "./tasks.ts";
import type { Vm, Vms } from "./vms.ts";
import type { Fields, Ref } from "./xml.ts";

const BUSY_TIMING = { gapMs: (polls: number) => backOffMs(1 + (polls - 1) / 4, 200, 750) };
/** Someone else can start a task on the VM between our check and our request. The change is then tried again. */
const MOST_COLLISIONS = 3;
/** How often a reconfigure is put off because more changes have just arrived. The limit keeps a stream from starving it. */
const MOST_DELAYS = 5;
/** The tasks that keep a VM from being reconfigured. Others, such as a backup product's own, can run for hours. */
const EXCLUSIVE_TASK =
  /^(Drm\.|VirtualMachine\.(reconfig|relocate|migrate|clone|power|reset|suspend|destroy|unregister|reload|upgrade|\w*(snapshot|disk))|vm\.Snapshot\.)/i;
const SHARED: Call = { signal: UNINTERRUPTED };

export interface Reconfiguration {
  /** What to change, given the VM as it is now; `undefined` if it is as wanted. Throws what vCenter would refuse. */
  plan(vm: Vm): Promise<DiskChange | undefined>;
  /** Awaited straight before each sending, and throws to veto it. */
  confirm(): Promise<void>;
}

interface Waiter extends Reconfiguration {
  call: Call;
  result: Deferred<Vm | undefined>;
  /** A batch with this change has failed, perhaps because of another disk, so this change is now sent alone. */
  goesAlone: boolean;
  collisions: number;
  /** The id of the blocking task that this waiter was last warned about. */
  toldOf?: string;
}

class Vetoed extends Error {}

export class Reconfigurer {
  readonly #vms: Vms;
  readonly #tasks: Tasks;
  /** By VM. A waiter stays here until it has its result. */
  readonly #queues = new Map<string, Set<Waiter>>();

  constructor(vms: Vms, tasks: Tasks) {
    this.#vms = vms;
    this.#tasks = tasks;
  }

  /** Resolves with the VM as it is afterwards, or `undefined` if it no longer exists. */
  apply(vm: Vm, reconfiguration: Reconfiguration, call: Call): Promise<Vm | undefined> {
    const waiter: Waiter = { ...reconfiguration, call, result: deferred(), goesAlone: false, collisions: 0 };
    const queue = this.#queues.get(vm.ref.id);
    if (queue) queue.add(waiter);
    else void this.#drain(vm, new Set([waiter]));
    const result = abortable(waiter.result.promise, call.signal);
    const progress = (message: string): void => (waiter.toldOf ? undefined : call.progress?.(message));
    return explained({ ...call, progress }, `Waiting for vCenter to reconfigure VM ${vm.name}.`, result);
  }

  async #drain({ ref, name }: Vm, queue: Set<Waiter>): Promise<void> {
    this.#queues.set(ref.id, queue);
    let delays = 0;
    while (queue.size > 0) {
      let batch: Waiter[] = [];
      try {
        await waitFor(SHARED, BUSY_TIMING, async (polls) => {
          for (const waiter of queue) if (waiter.call.signal.aborted) queue.delete(waiter);
          // A waiter that joins during the reads below gets the next round, since these may be too old for it.
          batch = [...queue];
          const running = batch.length > 0 && (await this.#blockingTask(ref, batch));
          // A task that has ended by the second poll is not worth a warning.
          if (running && polls > 0) warnOfTask(name, running, queue);
          return running ? new Pending() : undefined;
        });
        // The VM is read after its tasks, since a task that ended in between could have changed it.
        const vm = await this.#vms.read(ref, SHARED);
        // Reading again takes far less time than the second reconfigure that the newcomers would need.
        if (queue.size > batch.length && ++delays <= MOST_DELAYS) continue;
        delays = 0;
        const alone = batch.find(({ goesAlone }) => goesAlone);
        if (vm) await this.#reconfigure(vm, (batch = alone ? [alone] : batch), queue);
        else for (const waiter of batch) settle(queue, waiter).resolve(undefined);
      } catch (error) {
        for (const waiter of batch) settle(queue, waiter).reject(error);
      }
    }
    this.#queues.delete(ref.id);
  }

  async #blockingTask(vm: Ref, batch: readonly Waiter[]): Promise<RunningTask | undefined> {
    // Once vCenter has refused a change as busy, any task on the VM may be the cause.
    const hasCollided = batch.some(({ collisions }) => collisions > 0);
    return (await this.#tasks.runningOn(vm, SHARED)).find(({ kind }) => hasCollided || EXCLUSIVE_TASK.test(kind));
  }

  /** Sends one request for the batch. Waiters that are still in the queue afterwards are tried again. */
  async #reconfigure(vm: Vm, batch: readonly Waiter[], queue: Set<Waiter>): Promise<void> {
    // A VM whose files vCenter cannot read shows no disks, whatever it has.
    if (vm.changeVersion === undefined) requireChangeable(vm);
    const changes = new DeviceChanges(vm.devices);
    const included: Waiter[] = [];
    /** Runs the step for each waiter, and rejects those for which it throws. Returns whether it worked for all. */
    const forEach = async (waiters: readonly Waiter[], step: (waiter: Waiter) => Promise<void>): Promise<boolean> => {
      await Promise.all(waiters.map((waiter) => step(waiter).catch((error) => settle(queue, waiter).reject(error))));
      return waiters.every((waiter) => queue.has(waiter));
    };

    await forEach(batch, async (waiter) => {
      const change = await waiter.plan(vm);
      if (!change) return settle(queue, waiter).resolve(vm);
      requireChangeable(vm);
      if (!changes.include(change)) throw noRoom(vm);
      included.push(waiter);
    });
    if (included.length === 0) return;

    const confirmAll = async (): Promise<void> => {
      const isConfirmed = await forEach(included, (waiter) => waiter.confirm());
      if (!isConfirmed || included.some(({ call }) => call.signal.aborted)) throw new Vetoed();
    };
    // In a batch, one waiter's slow confirmation leaves those of the others old.
    const guard = (): Promise<void> => (included.length > 1 ? freshGuard(confirmAll)() : confirmAll());
    // With `changeVersion`, a request that arrives late is refused instead of undoing a later one.
    const spec = { changeVersion: vm.changeVersion, deviceChange: changes.specs };
    const fields = (): Fields => ({ _this: vm.ref, spec });
    try {
      await this.#tasks.run({ method: "ReconfigVM_Task", fields, guard, purpose: `reconfigure VM ${vm.name}` }, SHARED);
    } catch (error) {
      if (error instanceof Vetoed) return;
      for (const waiter of included) if (!mayRetry(waiter, error, included.length)) settle(queue, waiter).reject(error);
      return;
    }
    const changed = await this.#vms.read(vm.ref, SHARED).catch((error) => rethrowAsDelivered(error, SHARED));
    for (const waiter of included) settle(queue, waiter).resolve(changed);
  }
}

function settle(queue: Set<Waiter>, waiter: Waiter): Waiter["result"] {
  queue.delete(waiter);
  return waiter.result;
}

function mayRetry(waiter: Waiter, error: unknown, batchSize: number): boolean {
  if (!(error instanceof Fault)) return false;
  if (error.code === "Busy") return ++waiter.collisions < MOST_COLLISIONS;
  waiter.goesAlone = true;
  return batchSize > 1;
}

function warnOfTask(name: string, { ref, kind }: RunningTask, queue: Set<Waiter>): void {
  const busy = new Failure("Busy", `VM ${name} is busy with ${ref.id} (${kind}), and takes one change at a time`, {
    fix: "Stowage goes on when that task ends. If it is stuck, cancel it in vCenter's task console.",
  });
  for (const waiter of queue) {
    if (waiter.toldOf !== ref.id) waiter.call.warn?.(busy);
    waiter.toldOf = ref.id;
  }
}

function requireChangeable({ name, power, status }: Vm): void {
  if (power !== "busy") return;
  throw new Failure("Busy", `VM ${name} is ${status}, so its disks cannot be changed`, {
    fix: status === "suspended" ? "Resume the VM, or power it off." : "Reconnect its host or its datastore in vCenter.",
  });
}

function noRoom({ name }: Vm): Failure {
  return new Failure(
    "NodeFull",
    `VM ${name} has no free SCSI unit, and already has all four SCSI controllers that a VM can have`,
    {
      fix: "Move some pods with volumes to other nodes.",
    },
  );
}
