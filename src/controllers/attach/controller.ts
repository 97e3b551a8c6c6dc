import type { Attacher, Machine } from "../../backends/backend.ts";
import { Failure } from "../../base/failure.ts";
import { EXCLUSIVE } from "../../base/publish-context.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { checkForceDetach, identifyDisk, onFreshNodes, requireNoHiddenHolder } from "../../cluster/holders.ts";
import { missingPlugin } from "../../cluster/node-plugins.ts";
import { TOPICS } from "../../cluster/topics.ts";
import type { Subject } from "../../kube/events.ts";
import type { Task } from "../../kube/work-queue.ts";
import { attach, currentAttributes, findMachine, lostDisk } from "../../lifecycle/attachment.ts";
import type { LifecycleCall } from "../../lifecycle/locks.ts";
import {
  markAttached,
  markFailed,
  recordAttachment,
  type Attachment,
  type AttachmentRecord,
} from "../../records/attachment.ts";
import { addLeftDisk } from "../../records/left-disks.ts";
import type { Node } from "../../records/node.ts";
import { isManaged, type ManagedPV, type PV } from "../../records/pv.ts";
import { lifecycleCall, type Context, type Controller, type Worker } from "../controller.ts";
import type { Reason } from "../events.ts";
import { Waits } from "../waits.ts";
import { checkDiskId, decideAttachment } from "./decide.ts";
import { oldestKernelContext } from "./kernels.ts";
import { markIfNew } from "./new-disks.ts";
import { subjectsOf } from "./subjects.ts";
import { attacherOf, unplug, withLocation } from "./unplug.ts";

/** Heketi is not in the data path, so a mount never waits long for it. */
const SERVER_LOOKUP_MS = 1_000;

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

  watch({ queue }: Worker): void {
    const { cluster, leader } = this.#context;
    cluster.pvs.subscribe(leader.signal, (name, _, before) => before ?? queue.wakeDependents(TOPICS.references(name)));
  }

  async reconcile(attachment: Attachment, task: Task): Promise<void> {
    const { cluster, report } = this.#context;
    const { nodeName } = attachment;
    task.dependsOn(TOPICS.node(nodeName));
    task.dependsOn(TOPICS.references(attachment.volumeName));
    const call = (progress: Reason, failure: Reason, doing: string): LifecycleCall =>
      lifecycleCall(
        this.#context,
        task,
        new Waits(report, task, () => this.#subjects(attachment), { progress, failure }, doing),
      );
    switch (decideAttachment(cluster, attachment).do) {
      case "attach": {
        const unmountable = missingPlugin(cluster, nodeName);
        if (unmountable) report.fail(this.#subjects(attachment), "NodePluginMissing", unmountable);
        const doing = `attach the volume to node ${nodeName}`;
        return report.step("attach", doing, () =>
          this.#attach(attachment, task, call("Attaching", "AttachFailed", doing)),
        );
      }
      case "adopt":
        return report.step("adopt", "adopt the attachment", async () => {
          const record = await this.#describe(attachment, task);
          await this.#record(await this.#markIfExclusive(attachment, record, task), record);
        });
      case "detach":
      case "release": {
        const doing = `detach the volume from node ${nodeName}`;
        return report.step("detach", doing, () =>
          this.#detach(attachment, task, call("Detaching", "DetachFailed", doing)),
        );
      }
    }
  }

  async recordFailure(attachment: Attachment, failure: Failure): Promise<void> {
    const { report, leaderGuard } = this.#context;
    report.fail(this.#subjects(attachment), attachment.deleting ? "DetachFailed" : "AttachFailed", failure);
    if (attachment.lastFailure === failure.explanation) return;
    await this.cache.edit(attachment, markFailed(attachment, failure), { ...leaderGuard, lane: "notice" });
  }

  async #attach(started: Attachment, task: Task, call: LifecycleCall): Promise<void> {
    const { backends, cluster, leaderGuard } = this.#context;
    const pv = await this.#pvOf(started);
    const { readOnly = false, isShared = false } = pv.details.csi ?? {};
    if (!pv.details.access.isHotPlugged) {
      const servers = (await this.#newerServers(pv, task)) ?? pv.details.csi?.servers ?? "";
      return void (await this.cache.edit(started, markAttached({ servers }), leaderGuard));
    }
    const record = await this.#describe(started, task);
    const attacher = attacherOf(await backends.open(record, task));
    const disk = await identifyDisk(attacher, record.volumeId, { signal: task.interrupt });
    // A change to the holder's attachment may be what this one waits for.
    for (const name of [disk.volumeId, ...(disk.aliases ?? [])]) task.dependsOn(TOPICS.references(name));
    // The Node has passed to another VM. The record is all that names the old one, so it stays until the disk is off it.
    if (started.record && started.record.machineId !== record.machineId) {
      const old = { ...withLocation(cluster, started.record), ...disk, nodeName: started.nodeName };
      await unplug(this.#context, attacher, old, task, call);
    }
    if (!isShared) await requireNoHiddenHolder(cluster, attacher, { ...record, ...disk }, { signal: task.interrupt });
    const attachment = await this.#record(started, record);
    const checkHolder = onFreshNodes(checkForceDetach, { cluster, attacher, ...disk }, task, leaderGuard);
    const publishContext = await attach(attacher, { ...record, ...disk, readOnly, isShared }, call, checkHolder);
    const newness = await markIfNew(this.#context, attachment);
    const exclusive = pv.details.isExclusive && { [EXCLUSIVE]: "true" };
    const metadata = { ...publishContext, ...newness, ...exclusive, ...oldestKernelContext(cluster) };
    await this.cache.edit(attachment, markAttached(metadata), leaderGuard);
  }

  /** Lets the node stage the disk again, as after a reboot, unless the replaced driver has given it to several. */
  async #markIfExclusive(attachment: Attachment, record: AttachmentRecord, task: Task): Promise<Attachment> {
    const { backends, leaderGuard } = this.#context;
    if (!(await this.#pvOf(attachment)).details.isExclusive) return attachment;
    const holders = await attacherOf(await backends.open(record, task)).holders(record.volumeId, {
      signal: task.interrupt,
    });
    if (holders?.length !== 1) return attachment;
    return this.cache.edit(attachment, markAttached({ [EXCLUSIVE]: "true" }), leaderGuard);
  }

  /** A PV's source cannot be edited, so newer addresses reach the node through each attachment. */
  async #newerServers({ details: { servers, record } }: ManagedPV, task: Task): Promise<string | undefined> {
    if (servers !== undefined || !record) return servers;
    const backend = await this.#context.backends.open(record, task).catch(() => undefined);
    return backend && (await currentAttributes(backend, record, { signal: task.interrupt }, SERVER_LOOKUP_MS))?.servers;
  }

  async #detach(attachment: Attachment, task: Task, call: LifecycleCall): Promise<void> {
    const { backends, cluster, report } = this.#context;
    const record = withLocation(cluster, attachment.record ?? (await this.#describe(attachment, task)));
    if (await this.#leaveIfWanted(attachment, record)) return;
    const attacher = attacherOf(await backends.open(record, task));
    const disk = await identifyDisk(attacher, record.volumeId, { signal: task.interrupt });
    try {
      const target = { ...record, ...disk, nodeName: attachment.nodeName };
      const { isLost } = await unplug(this.#context, attacher, target, task, call);
      if (isLost) report.fail(this.#subjects(attachment), "VolumeLost", lostDisk(record.volumeId));
    } catch (error) {
      // The check has just read the Node, and may have found a pod that wants the disk, perhaps under another name.
      if (await this.#leaveIfWanted(attachment, record, disk.aliases)) return;
      throw error;
    }
    await this.#removeFinalizers(attachment);
  }

  /** Lets the attachment go with its disk plugged in, if a fresh read of the Node confirms that a pod wants it. */
  async #leaveIfWanted(
    attachment: Attachment,
    record: AttachmentRecord,
    aliases?: readonly string[],
  ): Promise<boolean> {
    const { cluster, report, leaderGuard } = this.#context;
    const { nodeName } = attachment;
    const keeperGiven = (node: Node | undefined): PV | undefined => {
      const step = decideAttachment(cluster, attachment, { node, aliases });
      return step.do === "release" ? step.pv : undefined;
    };
    const pv =
      keeperGiven(cluster.nodes.get(nodeName)) &&
      keeperGiven(await cluster.nodes.fetch({ name: nodeName }, leaderGuard));
    if (!pv) return false;
    await cluster.pvs.edit(pv, addLeftDisk(pv, { ...record, nodeName }), leaderGuard);
    await this.#removeFinalizers(attachment);
    const message = `Left the disk plugged in, since node ${nodeName} wants it again. Kubernetes can take two minutes to start the pod. If the pod goes away, Stowage detaches the disk.`;
    for (const subject of this.#subjects(attachment)) report.tell(subject, "Detaching", message);
    return true;
  }

  async #removeFinalizers(attachment: Attachment): Promise<void> {
    const edit = { unconditional: true, removeFinalizers: attachment.finalizers };
    await this.cache.edit(attachment, edit, this.#context.leaderGuard);
  }

  /** Which disk and which VM. The disk is the one that the node will look for, whatever the PV's annotations say. */
  async #describe(attachment: Attachment, task: Task): Promise<AttachmentRecord> {
    const { allowlist, backends, cluster } = this.#context;
    const pv = await this.#pvOf(attachment);
    const { source: volumeId = "", details } = pv;
    const isRecorded = details.record?.id === volumeId;
    const unknown = checkDiskId(cluster, pv);
    if (unknown) throw unknown;
    if (!isRecorded) await allowlist.sync();
    const backendRef = await backends.endpointOf(pv, task);
    const attacher = attacherOf(await backends.open(backendRef, task));
    const { id: machineId, handle: machineHandle } = await this.#machineOf(attachment, attacher, task);
    const location = isRecorded ? details.record?.location : undefined;
    return { backend: backendRef.backend, endpoint: backendRef.endpoint, volumeId, location, machineId, machineHandle };
  }

  /** The VM of the attachment's own Node, unless a legacy driver has noted another. */
  async #machineOf(
    { nodeName, legacyMachineId, attached, deleting }: Attachment,
    attacher: Attacher,
    task: Task,
  ): Promise<Pick<Machine, "id" | "handle">> {
    const isNew = !attached && !deleting;
    const node = this.#context.cluster.nodes.get(nodeName);
    const identities = [...(isNew ? [] : [{ systemUuid: legacyMachineId }]), node ?? {}];
    const [firstId] = identities.flatMap((identity) => attacher.machineIdsOf(identity));
    if (!firstId) {
      throw new Failure("NotFound", `node ${nodeName} does not exist or reports no system UUID`, {
        fix: "Check that kubelet is running there; the VM is found by spec.providerID or status.nodeInfo.systemUUID.",
      });
    }
    for (const identity of identities) {
      const machine = await findMachine(attacher, identity, { signal: task.interrupt });
      if (machine) return machine;
    }
    // The detach itself finds out whether a VM that is not visible is gone.
    if (!isNew) return { id: firstId };
    const identifiedBy = firstId === node?.systemUuid ? "system UUID" : "id";
    throw new Failure("NotFound", `the back end has no VM with the node's ${identifiedBy} ${firstId}`, {
      fix: "Run the pod on a node that is a VM of this back end, or check that the Secret's user may see that VM.",
    });
  }

  async #pvOf({ volumeName = "", name }: Attachment): Promise<ManagedPV> {
    const { cluster, leaderGuard } = this.#context;
    const pv =
      cluster.pvs.get(volumeName) ??
      (volumeName ? await cluster.pvs.fetch({ name: volumeName }, leaderGuard) : undefined);
    if (isManaged(pv)) return pv;
    throw new Failure("NotFound", `PV ${volumeName} does not exist or does not use driver ${cluster.names.csiDriver}`, {
      fix: `Restore the PV. Or detach the disk by hand and remove the finalizers of VolumeAttachment ${name}.`,
    });
  }

  async #record(attachment: Attachment, record: AttachmentRecord): Promise<Attachment> {
    if (attachment.record?.machineId === record.machineId && attachment.finalizers.length > 0) return attachment;
    const { cluster, leaderGuard } = this.#context;
    return this.cache.edit(attachment, recordAttachment(record, cluster.replacedDriver), leaderGuard);
  }

  #subjects(attachment: Attachment): Subject[] {
    return subjectsOf(this.#context.cluster, attachment);
  }
}
