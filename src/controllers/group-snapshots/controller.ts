import type { Failure } from "../../base/failure.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { GROUP_SNAPSHOTS } from "../../kube/resources.ts";
import type { GroupContent } from "../../records/group-snapshot.ts";
import { GROUP_CONTENT_FINALIZER } from "../../records/keys.ts";
import { errorStatus, withoutFinalizer } from "../../records/snapshot.ts";
import type { Context, Controller } from "../controller.ts";
import { about, leaseOf } from "../events.ts";
import { decideGroup } from "./decide.ts";

/** Refuses the group snapshots of our driver, which would otherwise wait for ever and could not be deleted. */
export class GroupSnapshotController implements Controller<GroupContent> {
  readonly cache: Cluster["groupContents"];
  readonly #context: Context;

  constructor(context: Context) {
    this.#context = context;
    this.cache = context.cluster.groupContents;
  }

  needsWork(content: GroupContent): boolean {
    return decideGroup(this.#context.cluster, content).do !== "nothing";
  }

  wakes(after: GroupContent, before: GroupContent): boolean {
    return after.deleting !== before.deleting || after.policy !== before.policy;
  }

  /** Without the right to read them, no group snapshot can be told anything, so the Lease is. */
  watch(): void {
    const { cluster, leader, report } = this.#context;
    let told: string | undefined;
    const check = (): void => {
      const { failure } = cluster.groupApi;
      if (failure?.code !== "Permission" || failure.message === told) return;
      told = failure.message;
      report.fail([leaseOf(cluster)], "MissingPermission", failure);
    };
    cluster.groupApi.subscribe(leader.signal, check);
    check();
  }

  async reconcile(content: GroupContent): Promise<void> {
    const { cluster, leaderGuard } = this.#context;
    const step = decideGroup(cluster, content);
    if (step.do === "refuse") throw step.failure;
    if (step.do === "release")
      await this.cache.edit(content, withoutFinalizer(content, GROUP_CONTENT_FINALIZER), leaderGuard);
  }

  async recordFailure(content: GroupContent, failure: Failure): Promise<void> {
    const { report, leaderGuard } = this.#context;
    const { resource } = this.cache.source;
    const group = content.group.uid ? [about({ ...GROUP_SNAPSHOTS, version: resource.version }, content.group)] : [];
    const reason = content.deleting ? "GroupSnapshotDeleteError" : "GroupSnapshotCreationFailed";
    report.fail([about(resource, content), ...group], reason, failure);
    if (content.error === failure.explanation) return;
    // The snapshot-controller copies it to the VolumeGroupSnapshot.
    await this.cache.edit(content, errorStatus(content, failure.explanation), { ...leaderGuard, lane: "notice" });
  }
}
