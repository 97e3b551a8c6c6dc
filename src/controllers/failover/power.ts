// Finds out from the back ends whether a silent node's VM is off or deleted.
import type { Attacher, Call, Machine } from "../../backends/backend.ts";
import { SharedRead } from "../../backends/shared/shared-read.ts";
import { UNINTERRUPTED } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import type { Backends, Dependent } from "../../cluster/backends.ts";
import { outOfServiceCommand } from "../../cluster/holders.ts";
import { findMachine, hiddenMachine } from "../../lifecycle/attachment.ts";
import type { Attachment, AttachmentRecord } from "../../records/attachment.ts";
import type { Node } from "../../records/node.ts";

/** VMs are polled, because a back end does not report that one has gone off. */
export const POLL_MS = 3_000;
/** Listing every VM costs a back end more than reading a few. */
const MOST_POLLED_ONE_BY_ONE = 4;
/** A VM that is not listed has to be asked after by itself, which is done less often while many nodes are silent. */
const UNLISTED_POLL_MS = 60_000;

export class PowerProofs {
  readonly #backends: Backends;
  /** The uids of the Nodes that are being polled. */
  readonly #polled = new Set<string>();
  readonly #listings = new WeakMap<Attacher, SharedRead<Map<string, Machine>>>();
  /** By Node uid: the last answer for a VM that was neither visible nor proven deleted. */
  readonly #unproven = new Map<string, { at: number; failure: Failure }>();

  constructor(backends: Backends) {
    this.#backends = backends;
  }

  forget(uid: string): void {
    this.#polled.delete(uid);
    this.#unproven.delete(uid);
  }

  /** Resolves with what shows that each VM which has the node's disks writes nothing, or throws. */
  proveOff(node: Node, attachments: readonly Attachment[], task: Dependent): Promise<string[]> {
    this.#polled.add(node.uid);
    const perMachine = new Map<string, { record: AttachmentRecord; attached: boolean }>();
    for (const { record, attached } of attachments) {
      const key = `${record?.endpoint} ${record?.machineId}`;
      if (record && !perMachine.get(key)?.attached) perMachine.set(key, { record, attached });
    }
    return Promise.all(Array.from(perMachine.values(), (disk) => this.#prove(node, disk, task)));
  }

  async #prove(
    node: Node,
    { record, attached }: { record: AttachmentRecord; attached: boolean },
    task: Dependent,
  ): Promise<string> {
    const { machineId } = record;
    const call = { signal: task.interrupt };
    const { attacher } = await this.#backends.open(record, task);
    const byHand = `Or, if you are sure that the node is shut down: ${outOfServiceCommand(node)}`;
    // The Node's name may have passed to another VM, which is only starting.
    if (!attacher?.machineIdsOf(node).includes(machineId)) {
      throw new Failure("Conflict", `the node no longer names VM ${machineId}, to which its disks were attached`, {
        fix: `Bring the node back. ${byHand}`,
      });
    }
    if (this.#polled.size > MOST_POLLED_ONE_BY_ONE) {
      const listed = (await this.#listing(attacher, call)).get(machineId);
      if (listed && listed.power !== "down") throw stillRunning(listed);
      const last = this.#unproven.get(node.uid);
      if (!listed && last && performance.now() - last.at < UNLISTED_POLL_MS) throw last.failure;
    }
    const machine = await findMachine(attacher, node, call);
    if (machine?.power === "down") return `its VM ${machine.name} is ${machine.status}`;
    if (machine) throw stillRunning(machine);
    // That a disk no longer names the VM proves nothing unless the disk was attached to it.
    if (attached && (await attacher.wasDeleted(record, call))) return `its VM ${machineId} no longer exists`;
    const hidden = hiddenMachine(machineId);
    const failure = hidden.with({ fix: `${hidden.fix} ${byHand}` });
    this.#unproven.set(node.uid, { at: performance.now(), failure });
    throw failure;
  }

  #listing(attacher: Attacher, { signal }: Call): Promise<Map<string, Machine>> {
    const list = async (): Promise<Map<string, Machine>> => {
      const machines = await attacher.machines({ signal: UNINTERRUPTED, withDisks: false });
      return new Map(machines.map((machine) => [machine.id, machine]));
    };
    const listing = this.#listings.get(attacher) ?? new SharedRead(POLL_MS, list);
    this.#listings.set(attacher, listing);
    return listing.get(undefined, signal);
  }
}

function stillRunning({ name, status }: Machine): Failure {
  return new Failure("InUse", `the status of its VM ${name} is ${status}, so it may still be writing`, {
    fix: "Bring the node back, or power the VM off; its volumes then move by themselves.",
  });
}
