import { isDeepStrictEqual } from "node:util";
import { asFailure, Failure } from "../../base/failure.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import type { Subject } from "../../kube/events.ts";
import type { Result, Task } from "../../kube/work-queue.ts";
import type { Attachment } from "../../records/attachment.ts";
import { addTaint, OUT_OF_SERVICE, removeTaint, type Node } from "../../records/node.ts";
import type { Context, Controller, Worker } from "../controller.ts";
import { aboutNode, claimOf, failedTo, isStale } from "../events.ts";
import { decideNode } from "./decide.ts";
import { POLL_MS, PowerProofs } from "./power.ts";

const REMINDER_MS = 300_000;

/** Taints a Node whose VM is off, so that Kubernetes moves its pods and their volumes. */
export class FailoverController implements Controller<Node> {
  readonly cache: Cluster["nodes"];
  readonly #context: Context;
  readonly #proofs: PowerProofs;
  /** By Node: why it keeps its volumes, as last reported. */
  readonly #told = new Map<string, { explanation: string; at: number }>();

  constructor(context: Context) {
    this.#context = context;
    this.#proofs = new PowerProofs(context.backends);
    this.cache = context.cluster.nodes;
  }

  needsWork(node: Node): boolean {
    return decideNode(this.#context.cluster, node).do !== "nothing";
  }

  wakes(after: Node, before: Node): boolean {
    return after.ready !== before.ready || !isDeepStrictEqual(after.taints, before.taints);
  }

  watch({ review }: Worker): void {
    const { cluster, leader } = this.#context;
    cluster.attachments.subscribe(leader.signal, (_, after, before) => review((after ?? before)?.nodeName));
  }

  async reconcile(node: Node, task: Task): Promise<Result | void> {
    const { cluster, report, leaderGuard } = this.#context;
    const step = decideNode(cluster, node);
    switch (step.do) {
      case "nothing":
        return this.forget(node);
      case "wait":
        if (step.stuck) await this.recordFailure(node, stillTainted(node, step.stuck));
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
    this.#proofs.forget(uid);
  }

  async #failOver(node: Node, attachments: readonly Attachment[], task: Task): Promise<void> {
    const { cluster, report, leaderGuard } = this.#context;
    const proofs = await this.#proofs.proveOff(node, attachments, task);
    const subjects = this.#subjects(node);
    // The write is conditional, so it fails if kubelet has reported since the Node was read.
    await this.cache.edit(node, addTaint(node, cluster.names), leaderGuard);
    this.forget(node);
    const message = `Node ${node.name} is not Ready and ${proofs[0]}, so Stowage gave it taint ${OUT_OF_SERVICE}. Kubernetes now moves its pods and their volumes to other nodes.`;
    for (const subject of subjects) report.tell(subject, "FailoverStarted", message);
  }

  #subjects(node: Node): Subject[] {
    const { cluster } = this.#context;
    const own = cluster.attachmentsOnNode(node.name).filter(({ attacher }) => attacher === cluster.names.csiDriver);
    return [aboutNode(node), ...own.flatMap(({ volumeName = "" }) => claimOf(cluster, cluster.pvs.get(volumeName)))];
  }
}

function stillTainted(node: Node, { name, deleting, lastFailure }: Attachment): Failure {
  const cause = `Node ${node.name} is Ready, but keeps taint ${OUT_OF_SERVICE} until VolumeAttachment ${name} is gone`;
  const [why, fix] = (deleting && lastFailure?.split(" Fix: ")) || [];
  return new Failure("InUse", why ? `${cause}. ${why}` : cause, {
    fix: fix ?? `Run stowage explain volumeattachment/${name}, and stop the pod that still asks for it.`,
  });
}
