import { isDeepStrictEqual } from "node:util";
import { asFailure, Failure } from "../../base/failure.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { outOfServiceCommand } from "../../cluster/holders.ts";
import type { Subject } from "../../kube/events.ts";
import type { Result, Task } from "../../kube/work-queue.ts";
import { findMachine } from "../../lifecycle/attachment.ts";
import type { Attachment, AttachmentRecord } from "../../records/attachment.ts";
import { addTaint, OUT_OF_SERVICE, removeTaint, type Node } from "../../records/node.ts";
import type { Context, Controller } from "../controller.ts";
import { aboutNode, claimOf, failedTo, isStale } from "../events.ts";
import { decideNode } from "./decide.ts";

/** A back end sends no word when a VM goes off. */
const POLL_MS = 3_000;
const REMINDER_MS = 300_000;

/** Taints a Node whose VM is off, so that Kubernetes moves its pods and their volumes. */
export class FailoverController implements Controller<Node> {
  readonly cache: Cluster["nodes"];
  readonly #context: Context;
  /** By Node: why it keeps its volumes, as last reported. */
  readonly #told = new Map<string, { explanation: string; at: number }>();

  constructor(context: Context) {
    this.#context = context;
    this.cache = context.cluster.nodes;
  }

  needsWork(node: Node): boolean {
    return decideNode(this.#context.cluster, node).do !== "nothing";
  }

  wakes(after: Node, before: Node): boolean {
    return after.ready !== before.ready || !isDeepStrictEqual(after.taints, before.taints);
  }

  async reconcile(node: Node, task: Task): Promise<Result | void> {
    const { cluster, report, leaderGuard } = this.#context;
    const step = decideNode(cluster, node);
    switch (step.do) {
      case "nothing":
        return this.forget(node);
      case "wait":
        return { next: "recheck", afterMs: POLL_MS };
      case "remove-taint":
        await report.step("failover", `remove the taint from node ${node.name}`, () =>
          this.cache.edit(node, removeTaint(node), leaderGuard),
        );
        return report.tell(
          aboutNode(node),
          "FailoverEnded",
          `Removed taint ${OUT_OF_SERVICE}, since node ${node.name} is Ready and its old attachments are gone`,
        );
      case "check-machine":
        try {
          return await this.#failOver(node, step.attachments, task);
        } catch (error) {
          if (isStale(error)) throw error;
          // No back-off: the taint is due within seconds of the VM going off, however long the wait has been.
          const failure = failedTo(`move the volumes off node ${node.name}, which is not Ready`, asFailure(error));
          await this.recordFailure(node, failure);
          return { next: "recheck", afterMs: Math.max(POLL_MS, failure.retryAfterMs ?? 0) };
        }
    }
  }

  async recordFailure(node: Node, failure: Failure): Promise<void> {
    const { explanation } = failure;
    const told = this.#told.get(node.uid);
    if (told?.explanation === explanation && performance.now() - told.at < REMINDER_MS) return;
    this.#told.set(node.uid, { explanation, at: performance.now() });
    this.#context.report.fail(this.#subjects(node), "FailoverBlocked", failure);
  }

  forget({ uid }: Node): void {
    this.#told.delete(uid);
  }

  async #failOver(node: Node, attachments: readonly Attachment[], task: Task): Promise<void> {
    const { cluster, report, leaderGuard } = this.#context;
    const records = attachments.flatMap(({ record }) => record ?? []);
    const perMachine = new Map(records.map((record) => [`${record.endpoint} ${record.machineId}`, record]));
    const proofs = await Promise.all(Array.from(perMachine.values(), (record) => this.#proveOff(node, record, task)));
    const subjects = this.#subjects(node);
    // The write is conditional, so it fails if kubelet has reported since the Node was read.
    await this.cache.edit(node, addTaint(node, cluster.names), leaderGuard);
    this.forget(node);
    const message = `Node ${node.name} is not Ready and ${proofs[0]}, so Stowage gave it taint ${OUT_OF_SERVICE}. Kubernetes now moves its pods and their volumes to other nodes.`;
    for (const subject of subjects) report.tell(subject, "FailoverStarted", message);
  }

  /** Resolves with what shows that the node writes nothing, or throws. */
  async #proveOff(node: Node, record: AttachmentRecord, task: Task): Promise<string> {
    const { machineId, volumeId } = record;
    const call = { signal: task.interrupt };
    const { attacher } = await this.#context.backends.open(record, task);
    const byHand = `if you are sure that the node is shut down: ${outOfServiceCommand(node)}`;
    // The Node's name may have passed to another VM, which is only starting.
    if (!attacher?.machineIdsOf(node).includes(machineId)) {
      throw new Failure("Conflict", `the node no longer names VM ${machineId}, to which its disks were attached`, {
        fix: `Bring the node back. Or, ${byHand}`,
      });
    }
    const machine = await findMachine(attacher, node, call);
    if (machine?.power === "down") return `its VM ${machine.name} is ${machine.status}`;
    if (machine) {
      throw new Failure(
        "InUse",
        `the status of its VM ${machine.name} is ${machine.status}, so it may still be writing`,
        {
          fix: "Bring the node back, or power the VM off; its volumes then move by themselves.",
        },
      );
    }
    // A login that has lost its rights, or a Secret that now names another back end, shows neither VM nor disk.
    if (await attacher.holders(volumeId, call)) return `its VM ${machineId} no longer exists`;
    throw new Failure("NotFound", `the back end shows neither VM ${machineId} nor disk ${volumeId}`, {
      fix: `Check that the Secret's user may see them. Or, ${byHand}`,
    });
  }

  #subjects(node: Node): Subject[] {
    const { cluster } = this.#context;
    const own = cluster.attachmentsOnNode(node.name).filter(({ attacher }) => attacher === cluster.names.csiDriver);
    return [aboutNode(node), ...own.flatMap(({ volumeName = "" }) => claimOf(cluster, cluster.pvs.get(volumeName)))];
  }
}
