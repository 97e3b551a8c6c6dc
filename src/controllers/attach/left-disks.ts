import { isDeepStrictEqual } from "node:util";
import type { V1VolumeAttachment } from "@kubernetes/client-node";
import type { Attacher } from "../../backends/backend.ts";
import { SharedRead } from "../../backends/shared/shared-read.ts";
import type { Failure } from "../../base/failure.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { identifyDisk, isWantedOn, usersOfDisk, type Disk } from "../../cluster/holders.ts";
import { TOPICS } from "../../cluster/topics.ts";
import type { Result, Task } from "../../kube/work-queue.ts";
import { dropLeftDisk, type LeftDisk } from "../../records/left-disks.ts";
import type { PV } from "../../records/pv.ts";
import { lifecycleCall, type Context, type Controller, type Worker } from "../controller.ts";
import { Waits } from "../waits.ts";
import { subjectsOfPV } from "./subjects.ts";
import { attacherOf, unplug, withLocation } from "./unplug.ts";

/** A change to the Node or to an attachment ends the wait sooner. */
const RECHECK_MS = 60_000;

type LeftDiskStep = "taken-over" | "wait" | "unplug";

function decideLeftDisk(cluster: Cluster, attacher: Attacher, left: LeftDisk & Disk): LeftDiskStep {
  const { machineId } = left;
  const users = usersOfDisk(cluster, left);
  if (users.attachments.some(({ record, deleting }) => !deleting && record?.machineId === machineId))
    return "taken-over";
  return cluster.nodesOn(attacher, machineId).some((node) => isWantedOn(users, node)) ? "wait" : "unplug";
}

/** Owns each disk that is plugged in with no VolumeAttachment, until a new one takes it over or it is unplugged. */
export class LeftDiskController implements Controller<PV> {
  readonly cache: Cluster["pvs"];
  readonly #context: Context;
  /** A new leader's cache may still lack the attachment that its predecessor made for such a disk. */
  readonly #freshAttachments: SharedRead<unknown>;

  constructor(context: Context) {
    const { client, cluster, leader } = context;
    const { attachments } = cluster;
    this.#context = context;
    this.cache = cluster.pvs;
    this.#freshAttachments = new SharedRead(500, () =>
      client.list<V1VolumeAttachment>(attachments.source, {}, leader.signal, (raw) => void attachments.observe(raw)),
    );
  }

  needsWork({ leftDisks }: PV): boolean {
    return leftDisks !== undefined;
  }

  wakes(after: PV, before: PV): boolean {
    return !isDeepStrictEqual(after.leftDisks, before.leftDisks);
  }

  watch({ queue }: Worker): void {
    const { cluster, leader } = this.#context;
    cluster.attachments.subscribe(leader.signal, (_, after, before) => {
      if (after?.record && !before?.record) queue.wakeDependents(TOPICS.references(after.record.volumeId));
    });
  }

  async reconcile(pv: PV, task: Task): Promise<Result | void> {
    const { report, leaderGuard } = this.#context;
    if (!pv.leftDisks) return;
    const drop = async (machineId?: string): Promise<void> =>
      void (await this.cache.edit(pv, dropLeftDisk(pv, machineId), leaderGuard));
    if (pv.leftDisks.length === 0) return drop();
    // A shared disk can be left on several VMs, and one that cannot be freed must not hold up the others.
    let trouble: unknown;
    for (const left of pv.leftDisks) {
      const doing = `detach the volume from node ${left.nodeName}, which has no VolumeAttachment for it`;
      const isSettled = await report
        .step("detach", doing, () => this.#settle(pv, left, task, doing))
        .catch((error: unknown) => void (trouble ??= error));
      if (isSettled) return drop(left.machineId);
    }
    if (trouble) throw trouble;
    return { next: "recheck", afterMs: RECHECK_MS };
  }

  async recordFailure(pv: PV, failure: Failure): Promise<void> {
    const { cluster, report } = this.#context;
    report.fail(subjectsOfPV(cluster, pv), "DetachFailed", failure);
  }

  /** Resolves with whether the record has served its purpose. */
  async #settle(pv: PV, left: LeftDisk, task: Task, doing: string): Promise<boolean> {
    const { backends, cluster, report } = this.#context;
    task.dependsOn(TOPICS.node(left.nodeName));
    task.dependsOn(TOPICS.references(left.volumeId));
    const attacher = attacherOf(await backends.open(left, task));
    let target: LeftDisk & Disk = { ...left, ...withLocation(cluster, left) };
    const step = (): LeftDiskStep => decideLeftDisk(cluster, attacher, target);
    if (step() === "unplug") {
      const [disk] = await Promise.all([
        identifyDisk(attacher, left.volumeId, { signal: task.interrupt }),
        this.#freshAttachments.get(undefined, task.interrupt),
      ]);
      target = { ...target, ...disk };
      for (const alias of disk.aliases ?? []) task.dependsOn(TOPICS.references(alias));
    }
    if (step() !== "unplug") return step() === "taken-over";

    const reasons = { progress: "Detaching", failure: "DetachFailed" } as const;
    const waits = new Waits(report, task, () => subjectsOfPV(cluster, pv), reasons, doing);
    try {
      await unplug(this.#context, attacher, target, task, lifecycleCall(this.#context, task, waits));
    } catch (error) {
      // The check has just read the Node, and may have found that a pod wants the disk again.
      if (step() === "unplug") throw error;
      return false;
    }
    waits.announce(`The disk is no longer attached to node ${left.nodeName}, where nothing wanted it`);
    return true;
  }
}
