import { asFailure, Failure } from "../base/failure.ts";
import type { Logger } from "../base/log.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { hasStatus } from "../kube/errors.ts";
import type { EventRecorder, Notice, Subject } from "../kube/events.ts";
import { keyOf } from "../kube/objects.ts";
import { CLAIMS, LEASES, NODES, type Resource } from "../kube/resources.ts";
import { claimKeyOf, type PV } from "../records/pv.ts";
import type { Metrics } from "./metrics.ts";

/** Every event reason, and its type. Programs match on these, so none is ever renamed. */
export const REASONS = {
  Provisioning: "Normal",
  ProvisioningSucceeded: "Normal",
  ProvisioningFailed: "Warning",
  ProvisionerNameMismatch: "Warning",
  HoldingOff: "Warning",
  MissingPermission: "Warning",
  EndpointsRestored: "Warning",
  VolumeDeleting: "Normal",
  VolumeKept: "Normal",
  VolumeFailedDelete: "Warning",
  VolumeAdopted: "Normal",
  VolumeNeedsAttention: "Warning",
  VolumeMadeReadOnly: "Normal",
  ChapSecretRebuilt: "Normal",
  Attaching: "Normal",
  AttachFailed: "Warning",
  Detaching: "Normal",
  DetachFailed: "Warning",
  VolumeLost: "Warning",
  DiskMissing: "Warning",
  StrayDisk: "Warning",
  AttachmentCheckFailed: "Warning",
  NodePluginMissing: "Warning",
  FailoverStarted: "Warning",
  FailoverBlocked: "Warning",
  FailoverEnded: "Normal",
  NodeLabelsFailed: "Warning",
  CapacityUnknown: "Warning",
  SnapshotCreating: "Normal",
  SnapshotTaken: "Normal",
  SnapshotTakenLate: "Warning",
  SnapshotCreateFailed: "Warning",
  SnapshotDeleting: "Normal",
  SnapshotDeleteFailed: "Warning",
  SnapshotKept: "Warning",
  GroupSnapshotCreationFailed: "Warning",
  GroupSnapshotDeleteError: "Warning",
  SourceInUse: "Warning",
  Resizing: "Normal",
  VolumeResizeFailed: "Warning",
  FileSystemResizeRequired: "Normal",
  VolumeResizeSuccessful: "Normal",
  VolumeModify: "Normal",
  VolumeModifyFailed: "Warning",
  VolumeModifySuccessful: "Normal",
  VolumeModifyCanceled: "Normal",
} as const;

export type Reason = keyof typeof REASONS;

export function about(resource: Resource, { namespace, name, uid }: Omit<Subject, "resource">): Subject {
  return { resource, namespace, name, uid };
}

/** Kubelet gives a Node's name as its uid in events, and older releases of `kubectl describe` show no others. */
export function aboutNode({ name }: { name: string }): Subject {
  return about(NODES, { name, uid: name });
}

/** The subject of events that concern the deployment as a whole. */
export function leaseOf({ namespace, names, lease }: Cluster): Subject {
  return about(LEASES, { namespace, name: names.lease, uid: lease?.uid });
}

/** A PV's claim, if that still exists. */
export function claimOf(cluster: Cluster, pv: PV | undefined): Subject[] {
  const claim = pv?.details && cluster.claims.get(claimKeyOf(pv.details) ?? "");
  return claim && claim.uid === pv?.details?.claim?.uid ? [about(CLAIMS, claim)] : [];
}

/** The object changed under a conditional write, or the wait was called off. Either way it is no failure. */
export function isStale(error: unknown): boolean {
  return hasStatus(error, 404, 409) || (error instanceof Error && error.name === "AbortError");
}

/** Ends a run whose object has changed, as a failed conditional write would. */
export function staleRun(): Error {
  return new DOMException("the object has changed", "AbortError");
}

/** A failure that already says which step it struck. */
class StepFailure extends Failure {}

export function failedTo(doing: string, failure: Failure): Failure {
  return new StepFailure(failure.code, `Failed to ${doing}: ${failure.message}`, failure);
}

/** Renders what happens as events, log lines and metrics. */
export class Reporter {
  readonly #events: EventRecorder;
  readonly #metrics: Metrics;
  readonly #log: Logger;

  constructor(events: EventRecorder, metrics: Metrics, log: Logger) {
    this.#events = events;
    this.#metrics = metrics;
    this.#log = log;
  }

  tell(
    subject: Subject,
    reason: Reason,
    message: string,
    manner?: Pick<Notice, "routine" | "once" | "yieldsToWarning">,
  ): void {
    const type = REASONS[reason];
    this.#log[type === "Warning" ? "warn" : "info"](
      { kind: subject.resource.kind, object: keyOf(subject), reason },
      message,
    );
    this.#events.record(subject, { type, reason, message, ...manner });
  }

  fail(subjects: readonly Subject[], reason: Reason, failure: Failure): void {
    this.#metrics.countFailure(reason, failure.code);
    for (const subject of subjects) this.tell(subject, reason, failure.explanation);
  }

  /** Times one step, and has its failure say which step it was. `doing` completes "Failed to …". */
  async step<T>(name: string, doing: string, work: () => Promise<T>): Promise<T> {
    const started = performance.now();
    try {
      const result = await work();
      this.#metrics.observeStep(name, (performance.now() - started) / 1000);
      return result;
    } catch (error) {
      if (isStale(error) || error instanceof StepFailure) throw error;
      throw failedTo(doing, asFailure(error));
    }
  }
}
