// Compares what is attached with what Kubernetes wants, since a back end does not report changes to disks or VMs.
import type { Attacher, Call, ListedMachine } from "../../backends/backend.ts";
import { mapLimited, sleep } from "../../base/async.ts";
import { asFailure, type Failure } from "../../base/failure.ts";
import type { Dependent } from "../../cluster/backends.ts";
import { trustedBackends, type BackendRef } from "../../cluster/endpoints.ts";
import { identifyDisk } from "../../cluster/holders.ts";
import { explainMissing, findMachine } from "../../lifecycle/attachment.ts";
import { markDetached, recordAttachment, type Attachment, type AttachmentRecord } from "../../records/attachment.ts";
import { addLeftDisk } from "../../records/left-disks.ts";
import type { Context } from "../controller.ts";
import { claimOf, failedTo, isStale, leaseOf } from "../events.ts";
import { judgeHolder, missingDisk, replacedMachine } from "./drift.ts";
import { markAsUsed } from "./new-disks.ts";
import { subjectsOf, subjectsOfPV } from "./subjects.ts";
import { attacherOf, withLocation } from "./unplug.ts";

const PARALLEL_READS = 4;

type Recorded = Attachment & { record: AttachmentRecord };

/**
 * It changes nothing in a back end itself. It marks an untrue attachment as not attached, or records a stray disk on
 * its PV, and the controllers of those objects then act under their usual rules.
 */
export class AttachmentCheck {
  readonly #context: Context;
  readonly #task: Dependent;
  readonly #call: Call;

  constructor(context: Context) {
    const { signal } = context.leader;
    this.#context = context;
    this.#task = { dependsOn: () => undefined, interrupt: signal };
    this.#call = { signal };
  }

  start(): void {
    const { backends, cluster, leader } = this.#context;
    cluster.nodes.subscribe(leader.signal, (name, after, before) => {
      const isSame = after?.systemUuid === before?.systemUuid && after?.providerId === before?.providerId;
      if (!after?.ready || (isSame && before?.ready)) return;
      for (const attachment of this.#attachedAmong(cluster.attachmentsOnNode(name))) {
        void this.#reporting(async () =>
          this.#followNode(attacherOf(await backends.open(attachment.record, this.#task)), attachment),
        );
      }
    });
    void this.#repeat();
  }

  async #repeat(): Promise<void> {
    const { cluster, leader, options } = this.#context;
    const running = new Set<string>();
    for (;;) {
      await sleep(options.attachmentCheckSeconds * 1000, leader.signal).catch(() => undefined);
      if (leader.signal.aborted) return;
      for (const backendRef of trustedBackends(cluster)) {
        const key = `${backendRef.backend} ${backendRef.endpoint}`;
        // A back end that is slow to answer must not delay the check of the others.
        if (running.has(key) || !cluster.accessOf(backendRef)?.isHotPlugged) continue;
        running.add(key);
        void this.#reporting(() => this.#checkBackend(backendRef)).then(() => running.delete(key));
      }
    }
  }

  async #checkBackend(backendRef: BackendRef): Promise<void> {
    const { backends, cluster } = this.#context;
    const { backend, endpoint } = backendRef;
    const isHere = (record?: BackendRef): boolean => record?.backend === backend && record.endpoint === endpoint;
    // These are taken before the listing, so that each one's disk was attached by the time that the listing began.
    const attachments = this.#attachedAmong(cluster.attachments.values()).filter(({ record }) => isHere(record));
    const mayHaveDisks = [...cluster.pvs.values()].some(
      ({ details }) => details?.csi && (!details.record || isHere(details.record)),
    );
    if (attachments.length === 0 && !mayHaveDisks) return;
    const attacher = attacherOf(await backends.open(backendRef, this.#task));
    const machines = await attacher.machines({ ...this.#call, withDisks: true });
    const byId = new Map(machines.map((machine) => [machine.id, machine]));
    const checks = [
      ...attachments.map((one) => () => this.#checkAttachment(attacher, one, byId.get(one.record.machineId))),
      ...machines.map((machine) => () => this.#checkMachine(backendRef, attacher, machine)),
    ];
    await mapLimited(checks, PARALLEL_READS, (check) => this.#reporting(check));
  }

  async #checkAttachment(attacher: Attacher, attachment: Recorded, machine: ListedMachine | undefined): Promise<void> {
    const { cluster, report, leaderGuard } = this.#context;
    const { record } = attachment;
    if (await this.#followNode(attacher, attachment)) return;
    // A VM that is not listed may only be hidden, and one whose host is lost may show no disks.
    if (!machine || machine.power === "busy") return;
    if (machine.inactiveIds?.includes(record.volumeId)) return this.#attachAgain(attachment, missingDisk(attachment));
    if (!machine.volumeIds.includes(record.volumeId)) {
      const holders = await attacher.holders(record.volumeId, this.#call);
      if (cluster.attachments.get(attachment.key)?.resourceVersion !== attachment.resourceVersion) return;
      if (!holders) {
        const failure = await explainMissing(attacher, withLocation(cluster, record), this.#call);
        return report.fail(subjectsOf(cluster, attachment), "DiskMissing", failure);
      }
      if (holders.every(({ id }) => id !== machine.id)) return this.#attachAgain(attachment, missingDisk(attachment));
    }
    // The record lacks the handle if an earlier release wrote it, and a VM gets a new one when it is registered again.
    if (machine.handle === record.machineHandle) return;
    const edit = recordAttachment({ ...record, machineHandle: machine.handle });
    await cluster.attachments.edit(attachment, edit, leaderGuard);
  }

  /** Resolves with whether the Node has passed to another VM. */
  async #followNode(attacher: Attacher, attachment: Recorded): Promise<boolean> {
    const { cluster, report, leaderGuard } = this.#context;
    if (!replacedMachine(cluster, attacher, attachment)) return false;
    const node = await cluster.nodes.fetch({ name: attachment.nodeName }, leaderGuard);
    const failure = replacedMachine(cluster, attacher, attachment);
    if (!node || !failure) return false;
    // A disk on a running VM whose Node is not Ready could not be taken away again, so it waits for the Node.
    if (!node.ready) return true;
    const successor = await findMachine(attacher, node, this.#call);
    if (successor?.id === attachment.record.machineId) return false;
    if (successor) await this.#attachAgain(attachment, failure);
    else report.fail(subjectsOf(cluster, attachment), "DiskMissing", failure);
    return true;
  }

  async #attachAgain(attachment: Attachment, cause: Failure): Promise<void> {
    const { cluster, report, leaderGuard } = this.#context;
    await markAsUsed(this.#context, attachment);
    // The write is conditional, so it fails if the attachment has changed since the back end was read.
    await cluster.attachments.edit(attachment, markDetached(), leaderGuard);
    report.fail(subjectsOf(cluster, attachment), "DiskMissing", cause);
  }

  async #checkMachine(backendRef: BackendRef, attacher: Attacher, machine: ListedMachine): Promise<void> {
    const { cluster, report, leaderGuard } = this.#context;
    for (const volumeId of machine.volumeIds) {
      const [first] = cluster.pvsReferringTo([volumeId]);
      const suspicion = first && judgeHolder(cluster, attacher, { volumeId }, machine);
      if (!suspicion || suspicion.is === "recorded") continue;
      const disk = await identifyDisk(attacher, volumeId, this.#call);
      const holder = (await attacher.holders(volumeId, this.#call))?.find(({ id }) => id === machine.id);
      const stray = holder && judgeHolder(cluster, attacher, disk, holder);
      // Whoever takes over a released volume may attach it anywhere.
      if (stray?.is === "foreign" && claimOf(cluster, first).length > 0) {
        report.fail(claimOf(cluster, first), "StrayDisk", stray.failure);
      }
      if (stray?.is !== "freeable") continue;
      const { pv, node, failure } = stray;
      const left = { ...backendRef, volumeId, machineId: machine.id, machineHandle: machine.handle };
      await cluster.pvs.edit(pv, addLeftDisk(pv, { ...left, nodeName: node.name }), leaderGuard);
      report.fail(subjectsOfPV(cluster, pv), "StrayDisk", failure);
    }
  }

  #attachedAmong(attachments: Iterable<Attachment>): Recorded[] {
    const { csiDriver } = this.#context.cluster.names;
    return [...attachments].filter(
      (one): one is Recorded => one.attacher === csiDriver && one.attached && !one.deleting && one.record !== undefined,
    );
  }

  /** The next check tries again, so a failure is only reported. */
  async #reporting(work: () => Promise<unknown>): Promise<void> {
    const { cluster, report, leader } = this.#context;
    await work().catch((error: unknown) => {
      if (leader.signal.aborted || isStale(error)) return;
      report.fail([leaseOf(cluster)], "AttachmentCheckFailed", failedTo("check what is attached", asFailure(error)));
    });
  }
}
