// Gives each change a task in the simulator's own list that takes time, can collide with another, and can fail.
import { decodeMessage, Ref } from "../../../src/backends/vsphere/xml.ts";
import { sleep } from "../wait.ts";
import { Refusal } from "./wire.ts";

/** How vCenter ends each one's `descriptionId`. */
const NAMES = {
  CreateDisk_Task: "createDisk",
  ExtendDisk_Task: "extendDisk",
  UpdateVStorageObjectPolicy_Task: "updateVStorageObjectPolicy",
  DeleteVStorageObject_Task: "deleteVStorageObject",
  DeleteVirtualDisk_Task: "deleteVirtualDisk",
  ReconfigVM_Task: "reconfigure",
  VStorageObjectCreateSnapshot_Task: "createSnapshot",
  DeleteSnapshot_Task: "deleteSnapshot",
  CreateDiskFromSnapshot_Task: "createDiskFromSnapshot",
  CloneVStorageObject_Task: "cloneVStorageObject",
};

export class Tasks {
  #vcsim;
  #vcenter;
  #busy = new Set();
  #running = new Set();
  /** Rules are checked and changes made in one step, so that two tasks never both pass a check. */
  #lastStep = Promise.resolve();
  /** `{ id, method, state, error, changes, startedAt, endedAt }`, in order of arrival. */
  all = [];
  /** No task ends while this is pending. */
  gate;

  constructor(vcsim, vcenter) {
    this.#vcsim = vcsim;
    this.#vcenter = vcenter;
  }

  /** Resolves with the task's id as soon as it runs. `rule` is from rules.ts, and `fault` was injected. */
  async start({ method, fields }, { rule, forward, fault }) {
    const subject = fields.id?.id ?? fields.name ?? (method === "ReconfigVM_Task" ? fields._this.id : undefined);
    const overlaps = this.#busy.has(subject);
    if (subject) this.#busy.add(subject);
    const id = await this.#vcsim.control("task", fields._this, { name: NAMES[method] });
    const task = {
      id,
      method,
      state: "running",
      startedAt: Date.now(),
      changes: [fields.spec?.deviceChange ?? []].flat().length,
    };
    this.all.push(task);

    const work = async () => {
      if (overlaps) throw new Refusal("TaskInProgress", "Another task is already in progress.");
      await Promise.all([sleep(fault.jobMs ?? this.#vcenter.taskMs), fault.jobUntil, this.gate]);
      if (fault.jobError) throw new Refusal(fault.jobFault ?? "SystemError", fault.jobError);
      const step = this.#lastStep.then(() => this.#perform(rule, fields, forward));
      this.#lastStep = step.catch(() => {});
      return step;
    };
    const ending = work()
      .then((result) => ({ state: "success", result }), endingOf)
      .then(async (outcome) => {
        if (!overlaps) this.#busy.delete(subject);
        Object.assign(task, { state: outcome.state, endedAt: Date.now(), error: outcome.fault?.localizedMessage });
        await this.#vcsim.call("SetTaskState", new Ref("Task", id), outcome);
      })
      .catch((error) => this.#vcenter.isClosed || Promise.reject(error))
      .finally(() => this.#running.delete(ending));
    this.#running.add(ending);
    return id;
  }

  async #perform(rule, fields, forward) {
    const note = await rule(fields);
    if (note.isWhole) return void (await note());
    const reply = await forward(note.instead);
    if (reply.status !== 200) throw new Error(reply.text);
    const { result, error } = await this.#vcsim.ended(decodeMessage(reply.text).fields.returnval);
    if (error) throw new Refusal(error.fault.$type, error.localizedMessage);
    await note(result);
    return result;
  }

  /** Someone else's task on a VM, such as a migration. Resolves with the function that ends it. */
  async occupy(vm, name, { isExclusive = true } = {}) {
    if (isExclusive) this.#busy.add(vm.ref.id);
    const id = await this.#vcsim.control("task", vm.ref, { name });
    return () => {
      this.#busy.delete(vm.ref.id);
      return this.#vcsim.call("SetTaskState", new Ref("Task", id), { state: "success" });
    };
  }

  idle() {
    return Promise.all(this.#running);
  }
}

function endingOf({ type = "SystemError", message, fields }) {
  return { state: "error", fault: { fault: { $type: type, ...fields }, localizedMessage: message } };
}
