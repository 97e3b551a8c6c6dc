import type { Attacher, Backend, Call, Machine } from "../../backends/backend.ts";
import { Failure } from "../../base/failure.ts";
import type { Subject } from "../../kube/events.ts";
import { ATTACHMENTS } from "../../kube/resources.ts";
import type { Task } from "../../kube/work-queue.ts";
import {
  markAttached,
  markFailed,
  recordAttachment,
  type Attachment,
  type AttachmentRecord,
} from "../../records/attachment.ts";
import type { Node } from "../../records/node.ts";
import { isManaged, type ManagedPV } from "../../records/pv.ts";
import { decideAttachment, checkForceDetach, checkDetach } from "./decide.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import type { Context, Controller } from "../controller.ts";
import { currentServers } from "../gluster-servers.ts";
import type { Reason } from "../events.ts";
import { about } from "../events.ts";
import { TOPICS } from "../../cluster/topics.ts";
import { claimOf } from "../volume/controller.ts";

/** Makes VolumeAttachments true, and undoes them. */
export class AttachController implements Controller<Attachment> {
  readonly cache: Cluster["attachments"];
  readonly #context: Context;

  constructor(context: Context) {
    this.#context = context;
    this.cache = context.cluster.attachments;
  }

  needsWork(attachment: Attachment): boolean {
    return decideAttachment(this.#context.cluster, attachment).do !== "nothing";
  }

  wakes(after: Attachment, before: Attachment): boolean {
    return after.deleting !== before.deleting;
  }

  async reconcile(attachment: Attachment, task: Task): Promise<void> {
    const { cluster, report } = this.#context;
    const { nodeName } = attachment;
    task.dependsOn(TOPICS.node(nodeName));
    task.dependsOn(TOPICS.references(attachment.volumeName));
    switch (decideAttachment(cluster, attachment).do) {
      case "attach":
        return report.step("attach", `attach the volume to node ${nodeName}`, () => this.#attach(attachment, task));
      case "adopt":
        return report.step("adopt", "adopt the attachment", async () => {
          await this.#record(attachment, await this.#describe(attachment, attachment.legacyMachineId, task));
        });
      case "detach":
        return report.step("detach", `detach the volume from node ${nodeName}`, () => this.#detach(attachment, task));
    }
  }

  async recordFailure(attachment: Attachment, failure: Failure): Promise<void> {
    const { report, leaderGuard } = this.#context;
    report.fail(this.#subjects(attachment), attachment.deleting ? "DetachFailed" : "AttachFailed", failure);
    if (attachment.lastFailure === failure.explanation) return;
    await this.cache.edit(attachment, markFailed(attachment, failure.explanation), { ...leaderGuard, lane: "notice" });
  }

  async #attach(started: Attachment, task: Task): Promise<void> {
    const { backends, leaderGuard, leader } = this.#context;
    const volume = await this.#volumeOf(started);
    if (volume.details.csi?.servers !== undefined) {
      await this.cache.edit(
        started,
        markAttached({ servers: await currentServers(backends, volume, task) }),
        leaderGuard,
      );
      return;
    }
    const record = await this.#describe(started, undefined, task);
    const { volumeId, machineId } = record;
    const attacher = attacherOf(await backends.open(record, task));
    const call = this.#call(started, "Attaching");
    const [machine, holders] = await Promise.all([attacher.machine(machineId, call), attacher.holders(volumeId, call)]);
    if (!machine) {
      throw new Failure("NotFound", `the back end has no VM with the node's system UUID ${machineId}`, {
        fix: "Run the pod on a node that is a VM of this engine, or check that the engine's user may see that VM.",
      });
    }
    if (!holders) throw lostDisk(volumeId);
    for (const holder of holders.filter(({ id }) => id !== machineId)) {
      const objection = checkForceDetach(this.#context.cluster, holder, await this.#freshNodes(holder, task), volumeId);
      if (objection) throw objection;
      leader.assertHeld();
      await attacher.detach(volumeId, holder.id, call);
      call.progress?.(`Detached disk ${volumeId} from VM ${holder.name}, which was no longer using it`);
    }
    const attachment = await this.#record(started, record);
    leader.assertHeld();
    await attacher.attach(volumeId, machineId, { ...call, readOnly: volume.details.csi?.readOnly ?? false });
    await this.cache.edit(attachment, markAttached(), leaderGuard);
  }

  async #detach(attachment: Attachment, task: Task): Promise<void> {
    const { backends, report, leaderGuard, leader } = this.#context;
    const record = attachment.record ?? (await this.#describe(attachment, attachment.legacyMachineId, task));
    const { volumeId, machineId } = record;
    const attacher = attacherOf(await backends.open(record, task));
    const call = this.#call(attachment, "Detaching");
    const holders = await attacher.holders(volumeId, call);
    const holder = holders?.find(({ id }) => id === machineId);
    if (!holders) report.fail(this.#subjects(attachment), "VolumeLost", lostDisk(volumeId));
    if (holder) {
      const objection = checkDetach(holder, await this.#freshNodes(holder, task), volumeId);
      if (objection) throw objection;
      leader.assertHeld();
      await attacher.detach(volumeId, machineId, call);
    }
    await this.cache.edit(attachment, { unconditional: true, removeFinalizers: attachment.finalizers }, leaderGuard);
  }

  /** Which disk and which VM. The VM is always that of the attachment's own Node. */
  async #describe(attachment: Attachment, knownMachineId: string | undefined, task: Task): Promise<AttachmentRecord> {
    const { backends, cluster } = this.#context;
    const { name, details } = await this.#volumeOf(attachment);
    const machineId = knownMachineId ?? cluster.nodes.get(attachment.nodeName)?.machineId;
    if (!machineId) {
      throw new Failure("NotFound", `node ${attachment.nodeName} does not exist or reports no system UUID`, {
        fix: "Check that kubelet is running there; the VM is found by status.nodeInfo.systemUUID.",
      });
    }
    if (details.record) return { ...details.record, volumeId: details.record.id, machineId };
    if (!details.legacy) {
      throw new Failure("InvalidInput", `the volumeHandle of PV ${name} is not a disk id`, {
        fix: "Recreate the PV with the disk's id.",
      });
    }
    await this.#context.allowlist.sync();
    return {
      ...(await backends.locate(details.legacy, details.className, task)),
      volumeId: details.legacy.id,
      machineId,
    };
  }

  async #volumeOf({ volumeName = "", name }: Attachment): Promise<ManagedPV> {
    const { cluster, leaderGuard } = this.#context;
    const volume =
      cluster.pvs.get(volumeName) ??
      (volumeName ? await cluster.pvs.fetch({ name: volumeName }, leaderGuard) : undefined);
    if (isManaged(volume)) return volume;
    throw new Failure("NotFound", `PV ${volumeName} does not exist or does not use driver ${cluster.names.csiDriver}`, {
      fix: `Restore the PV. Or detach the disk by hand and remove the finalizers of VolumeAttachment ${name}.`,
    });
  }

  async #record(attachment: Attachment, record: AttachmentRecord): Promise<Attachment> {
    if (attachment.record?.machineId === record.machineId && attachment.finalizers.length > 0) return attachment;
    return this.cache.edit(attachment, recordAttachment(record), this.#context.leaderGuard);
  }

  /** Unplugging can cost data, so it does not rest on a cached Node. */
  async #freshNodes(machine: Machine, task: Task): Promise<Node[]> {
    const { cluster, leaderGuard } = this.#context;
    const cached = cluster.nodesOnMachine(machine.id);
    for (const { name } of cached) task.dependsOn(TOPICS.node(name));
    const nodes = await Promise.all(cached.map((node) => cluster.nodes.fetch(node, leaderGuard)));
    return nodes.flatMap((node) => (node?.machineId === machine.id ? [node] : []));
  }

  #call(attachment: Attachment, reason: Reason): Call {
    const { report, leader } = this.#context;
    const progress = (message: string): void =>
      this.#subjects(attachment).forEach((subject) => report.tell(subject, reason, message));
    return { signal: leader.signal, progress };
  }

  /** The claim, or failing that the attachment itself. */
  #subjects(attachment: Attachment): Subject[] {
    const { cluster } = this.#context;
    const claim = claimOf(cluster, cluster.pvs.get(attachment.volumeName ?? ""));
    return claim.length > 0 ? claim : [about(ATTACHMENTS, attachment)];
  }
}

function attacherOf({ attacher }: Backend): Attacher {
  if (attacher) return attacher;
  throw new Failure("InvalidInput", "this back end has no disks to attach", {
    fix: "Check the PV's stowage.internal/backend annotation.",
  });
}

function lostDisk(volumeId: string): Failure {
  return new Failure(
    "NotFound",
    `disk ${volumeId} no longer exists; removing a VM also removes the disks attached to it`,
    {
      fix: "Restore the disk from a backup, or delete the claim. Stowage never puts an empty disk in its place.",
    },
  );
}
