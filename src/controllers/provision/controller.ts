import { isShared } from "../../access/modes.ts";
import type { Affinity, Backend, Source, Store, Volume, VolumeSpec } from "../../backends/backend.ts";
import { sleep } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { formatQuantity } from "../../base/quantity.ts";
import type { BackendRef } from "../../cluster/endpoints.ts";
import { TOPICS } from "../../cluster/topics.ts";
import { CLAIMS } from "../../kube/resources.ts";
import type { Result, Task } from "../../kube/work-queue.ts";
import { ensure, findExisting, growCopy, type Creation, type Search } from "../../lifecycle/ensure.ts";
import type { LifecycleCall } from "../../lifecycle/locks.ts";
import { awaitReady } from "../../lifecycle/queue.ts";
import { isUnwanted, pvNameFor, sourceKeyOf, type Claim } from "../../records/claim.ts";
import { KEYS } from "../../records/keys.ts";
import { matches, type Node } from "../../records/node.ts";
import type { StorageClass } from "../../records/storage-class.ts";
import { lifecycleCall, noteFailure, type Context, type Controller } from "../controller.ts";
import { about, staleRun } from "../events.ts";
import type { LateCreates } from "../late-creates.ts";
import type { Zones } from "../node/zones.ts";
import { Waits } from "../waits.ts";
import { createPV } from "./create-pv.ts";
import { decideClaim, type ClaimStep } from "./decide.ts";
import { Intents } from "./intents.ts";
import { SelectedNodes } from "./selected-nodes.ts";
import { holdSource } from "./source-protection.ts";

/** Gives the PV controller's own cache time to learn of a new class. */
const NUDGE_DELAY_MS = 200;

type Step<Name> = Extract<ClaimStep, { do: Name }>;
type ClaimAttempts = ReturnType<Intents["store"]>;

/** Takes a claim from assigned to bound: intent, volume, PV, and the finalizer's removal. */
export class ProvisionController implements Controller<Claim> {
  readonly cache: Context["cluster"]["claims"];
  readonly #context: Context;
  readonly #intents: Intents;
  readonly #lateCreates: LateCreates;
  readonly #zones: Zones;
  readonly #selectedNodes: SelectedNodes;

  constructor(context: Context, lateCreates: LateCreates, zones: Zones) {
    this.#zones = zones;
    this.#context = context;
    this.#intents = new Intents(context);
    this.#lateCreates = lateCreates;
    this.#selectedNodes = new SelectedNodes(context, zones);
    this.cache = context.cluster.claims;
  }

  needsWork(claim: Claim): boolean {
    return !["nothing", "wait"].includes(this.#decide(claim).do);
  }

  canWait(claim: Claim): boolean {
    return claim.phase === "Bound" && !claim.deleting && this.#decide(claim).do === "remove-finalizer";
  }

  wakes(after: Claim, before: Claim): boolean {
    return (
      after.deleting !== before.deleting ||
      after.volumeName !== before.volumeName ||
      after.request?.selectedNode !== before.request?.selectedNode
    );
  }

  forget(claim: Claim): void {
    this.#intents.forget(claim);
    this.#selectedNodes.forget(claim);
  }

  async reconcile(claim: Claim, task: Task): Promise<Result | void> {
    const step = this.#decide(claim);
    task.dependsOn(TOPICS.storageClass(claim.className));
    task.dependsOn(TOPICS.reservation(claim.key));
    if (claim.request?.dataSource) task.dependsOn(TOPICS.source(sourceKeyOf(claim)));
    switch (step.do) {
      case "refuse":
        throw step.failure;
      case "nudge": {
        await sleep(NUDGE_DELAY_MS, task.interrupt);
        const annotations = { [KEYS.classSeen]: step.storageClass.uid };
        return void (await this.cache.edit(claim, { annotations }, this.#context.leaderGuard));
      }
      case "reschedule":
        return this.#selectedNodes.reschedule(claim, step.node);
      case "create":
        return this.#create(claim, step, task);
      case "find-existing":
        return this.#findExisting(claim, step.backendRef, task);
      case "remove-finalizer":
        return this.#intents.removeFinalizer(claim);
    }
  }

  async recordFailure(claim: Claim, failure: Failure, task: Task): Promise<void> {
    this.#context.report.fail([about(CLAIMS, claim)], "ProvisioningFailed", failure);
    // A claim whose back end made nothing must stay deletable, even if this process never runs again.
    if (this.#intents.isEmpty(claim)) await this.#intents.removeFinalizer(claim);
    await noteFailure(this.#context, this.cache, claim, { noted: claim.lastFailure, failure, task });
  }

  #decide(claim: Claim): ClaimStep {
    return decideClaim(this.#context.cluster, claim, this.#intents.isEmpty(claim));
  }

  async #open(claim: Claim, backendRef: BackendRef, task: Task): Promise<Backend> {
    await this.#context.allowlist.ensure(claim.className ?? "", backendRef);
    return this.#context.backends.open(backendRef, task);
  }

  #search(claim: Claim, backendRef: BackendRef, task: Task, doing: string): Search & { waits: Waits } {
    const { cluster, report, ownerTag } = this.#context;
    const reasons = { progress: "Provisioning", failure: "ProvisioningFailed" } as const;
    const waits = new Waits(report, task, () => [about(CLAIMS, claim)], reasons, doing);
    return {
      ...lifecycleCall(this.#context, task, waits),
      waits,
      owner: { tag: ownerTag, uid: claim.uid },
      isRecorded: (id) => cluster.pvsReferringTo([id]).length > 0,
      isCopy: claim.request?.dataSource !== undefined,
      watchForLateCreate: () => this.#lateCreates.watch(claim, backendRef),
    };
  }

  async #create(claim: Claim, step: Step<"create">, task: Task): Promise<Result> {
    const { backendRef, storageClass, config } = step;
    const { cluster, report, leader } = this.#context;
    const { key, uid, namespace, name, bytes, request } = claim;
    const backend = await report.step("open", "open the back end", () => this.#open(claim, backendRef, task));
    const doing = `create the ${formatQuantity(bytes)} volume`;
    const search = this.#search(claim, backendRef, task, doing);
    const { source, node } = await this.#prepare(claim, step, backend, search, task);
    const allowed = storageClass.topologies;
    // The claim may have changed, or a PV been reserved for it, while the create was queued.
    const stillWaiting = (): Claim => {
      const latest = this.cache.get(key);
      if (latest?.uid !== uid || decideClaim(cluster, latest, true).do !== "create") throw staleRun();
      return latest;
    };
    const attempts = this.#intents.store(claim, backendRef, { gidRange: config.gidRange, beforeNew: stillWaiting });
    const creation: Creation<VolumeSpec> = {
      ...search,
      isRetry: task.failures > 0 || claim.intent !== undefined || claim.lastFailure !== undefined,
      // A restore of etcd forgets intents and PVs. Only a claim that was seen to be created is known to have had none.
      mayExist: this.cache.wasListed(claim) || this.#lateCreates.has(claim),
      spec: () => ({
        owner: search.owner,
        namespace,
        claim: name,
        bytes,
        isShared: isShared(request?.accessModes ?? []),
        nodes: () => (node ? [node] : [...cluster.nodes.values()].filter((one) => !allowed || matches(one, allowed))),
        allowed,
        source,
        gid: attempts.claim().intent?.parsed?.gid,
        settings: config.settings,
      }),
      reads: source,
      queued(ahead) {
        const place = config.endpoint.url ? ` at ${config.endpoint.url}` : "";
        const queue = ahead > 0 ? "; waiting for a job slot, as earlier jobs fill them all" : "";
        search.waits.announce(`Creating a ${formatQuantity(bytes)} ${backendRef.backend} volume${place}${queue}`);
      },
      guard() {
        leader.assertHeld();
        stillWaiting();
      },
    };
    // Only a volume that this very run made is known to be empty. One that a search found may have been in use.
    let made: Volume | undefined;
    const store: Pick<Store<VolumeSpec, Volume>, "find" | "create"> = {
      find: (owner, call) => backend.volumes.find(owner, call),
      create: async (spec, change) => (made = await backend.volumes.create(spec, change)),
    };
    const volumes = await report
      .step("create", doing, () => ensure(backend, store, attempts, creation))
      .catch(async (error: unknown) => {
        const isFull = error instanceof Failure && error.code === "NoSpace";
        const mayMove = node && !source && backend.topology?.followsNode(config.settings);
        if (isFull && mayMove && attempts.latest().outcome === "known")
          await this.#selectedNodes.handBack(attempts.claim(), error);
        throw error;
      });
    if (!attempts.claim().intent) await this.#reclaim(attempts, volumes);
    await this.#commit(attempts.claim(), { backendRef, backend, search }, volumes, storageClass, volumes[0] === made);
    return { next: "recheck", afterMs: 0 };
  }

  /** Resolves with the claim's source, which is then held, and with the node that the volume is to be made for. */
  async #prepare(
    claim: Claim,
    { backendRef, config: { backendType }, source }: Step<"create">,
    backend: Backend,
    call: LifecycleCall,
    task: Task,
  ): Promise<{ source?: Source; node?: Node }> {
    const { report } = this.#context;
    if (source) {
      if (source.kind === "volume") task.dependsOn(TOPICS.references(source.pvName));
      return report.step("source", `read the claim's source`, async () => {
        await awaitReady(backend, call);
        return { source: await holdSource(this.#context, { backend, backendType }, claim, source, call) };
      });
    }
    return { node: await this.#selectedNodes.locate(claim, backendRef, backend, call) };
  }

  /** Takes up a volume that the claim has no record of. It may hold data, so a choice between two is not guessed. */
  async #reclaim(attempts: ClaimAttempts, volumes: readonly Volume[]): Promise<void> {
    if (volumes.length > 1) {
      const ids = volumes.map(({ id }) => id).join(" and ");
      throw new Failure("Conflict", `volumes ${ids} were both made for this claim, and either may hold its data`, {
        fix: `Bind the right one: stowage audit --take-back ID --claim ${attempts.claim().key} | kubectl create -f -`,
      });
    }
    await attempts.save({ deadline: 0 });
    attempts.learn("unknown-delivered");
  }

  async #findExisting(claim: Claim, backendRef: BackendRef, task: Task): Promise<Result> {
    const { report, leaderGuard } = this.#context;
    // A stale copy of a claim that has since been bound and removed would put a retained volume up for deletion.
    // An empty conditional write changes nothing, and fails unless the copy is current.
    await this.cache.edit(claim, {}, leaderGuard);
    const doing = "find out whether an earlier attempt made a volume";
    const search = this.#search(claim, backendRef, task, doing);
    const { backend, found } = await report.step("settle", doing, async () => {
      const opened = await this.#open(claim, backendRef, task);
      const attempts = this.#intents.store(claim, backendRef);
      return { backend: opened, found: await findExisting(opened, opened.volumes, attempts, search) };
    });
    const [first, ...others] = found;
    if (first) await this.#commit(claim, { backendRef, backend, search }, [first, ...others]);
    // A new PV starts the next run by itself.
    return { next: "recheck", afterMs: first ? 1_000 : 0 };
  }

  async #commit(
    claim: Claim,
    { backendRef, backend, search }: { backendRef: BackendRef; backend: Backend; search: Search },
    [made, ...others]: readonly [Volume, ...Volume[]],
    begunWith?: StorageClass,
    isJustMade = false,
  ): Promise<void> {
    const { cluster, report, leaderGuard } = this.#context;
    const name = pvNameFor(claim);
    if (others.length > 0) await this.#lateCreates.watch(claim, backendRef);
    let [volume, affinity]: [Volume, Affinity?] = [made];
    if (!isUnwanted(claim)) {
      const grow = (): Promise<Volume> => growCopy(backend, made, claim.bytes, { ...search, isRetry: false });
      if (search.isCopy) volume = await report.step("expand", `grow the copy to ${formatQuantity(claim.bytes)}`, grow);
      affinity = await this.#zones.affinityOf(backend, volume, search);
    }
    const isNew = await createPV(this.#context, claim, backendRef, volume, { begunWith, isJustMade, affinity });
    // An earlier leader's PV may have landed first, with another volume.
    const rival = isNew ? undefined : await cluster.pvs.fetch({ name }, leaderGuard);
    if (rival && !rival.references.includes(volume.id)) await this.#lateCreates.watch(claim, backendRef);
  }
}
