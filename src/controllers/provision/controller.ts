import { isDeepStrictEqual } from "node:util";
import { isShared } from "../../access/modes.ts";
import type { Affinity, Backend, Source, Volume, VolumeSpec } from "../../backends/backend.ts";
import { sleep } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { formatQuantity } from "../../base/quantity.ts";
import type { BackendRef } from "../../cluster/endpoints.ts";
import { withKeptVolumes } from "../../cluster/keeping.ts";
import { TOPICS } from "../../cluster/topics.ts";
import { CLAIMS } from "../../kube/resources.ts";
import type { Result, Task } from "../../kube/work-queue.ts";
import { growCopy, type Ensured } from "../../lifecycle/ensure.ts";
import { findMisfit, finishCopy, type Request } from "../../lifecycle/fit.ts";
import { VOLUME_ITEMS } from "../../lifecycle/items.ts";
import type { LifecycleCall } from "../../lifecycle/locks.ts";
import { awaitReady } from "../../lifecycle/queue.ts";
import { isUnwanted, pvNameFor, sourceKeyOf, type Claim } from "../../records/claim.ts";
import { KEYS } from "../../records/keys.ts";
import { matches, type Node } from "../../records/node.ts";
import type { StorageClass } from "../../records/storage-class.ts";
import { noteFailure, type Context, type Controller, type Worker } from "../controller.ts";
import { Creator, type Order, type Provisionable, type Sought } from "../creation/creator.ts";
import { about } from "../events.ts";
import { Zones } from "../zones/controller.ts";
import { blameAttributes, ensureAttributes } from "./attributes.ts";
import { confirmOriginal, createPV } from "./create-pv.ts";
import { decideClaim, type ClaimStep } from "./decide.ts";
import { Intents } from "./intents.ts";
import { watchLateVolumes } from "./late-twins.ts";
import { reject, requestOf } from "./requests.ts";
import { SelectedNodes } from "./selected-nodes.ts";
import { onServer } from "./servers.ts";
import { holdSource } from "./source-protection.ts";
import { watchForClaims } from "./watches.ts";

/** Gives the PV controller's own cache time to learn of a new class. */
const RESYNC_DELAY_MS = 200;

type Step<Name> = Extract<ClaimStep, { do: Name }>;
type ClaimAttempts = ReturnType<Intents["store"]>;

/** What one run knows by the time that it has a volume. */
interface Run {
  backendRef: BackendRef;
  backend: Backend;
  creator: Creator<Claim, VolumeSpec, Volume>;
  wanted: Request;
  /** Both are absent in a run that only settles an earlier attempt. */
  begunWith?: StorageClass;
  attempts?: ClaimAttempts;
}

/** Takes a claim from assigned to bound: intent, volume, PV, and the finalizer's removal. */
export class ProvisionController implements Controller<Claim> {
  readonly cache: Context["cluster"]["claims"];
  readonly #context: Context;
  readonly #intents: Intents;
  readonly #selectedNodes: SelectedNodes;
  readonly #provisionable: Provisionable<Claim, VolumeSpec, Volume>;

  constructor(context: Context) {
    const { cluster } = context;
    this.cache = cluster.claims;
    this.#context = context;
    this.#intents = new Intents(context);
    this.#selectedNodes = new SelectedNodes(context);
    this.#provisionable = {
      kind: VOLUME_ITEMS,
      cache: cluster.claims,
      reasons: { progress: "Provisioning", failure: "ProvisioningFailed" },
      subjects: (claim) => [about(CLAIMS, claim)],
      ownerUid: ({ uid }) => uid,
      isWanted: (claim) => decideClaim(cluster, claim, true).do === "create",
      isRecorded: (id) => cluster.pvsReferringTo([id]).length > 0,
    };
  }

  watch(worker: Worker): void {
    watchForClaims(this.#context, worker);
    watchLateVolumes(this.#context);
  }

  needsWork(claim: Claim): boolean {
    return !["nothing", "wait"].includes(this.#decide(claim).do);
  }

  canWait(claim: Claim): boolean {
    return claim.phase === "Bound" && !claim.deleting && this.#decide(claim).do === "release";
  }

  wakes(after: Claim, before: Claim): boolean {
    return (
      after.deleting !== before.deleting ||
      after.volumeName !== before.volumeName ||
      after.request?.selectedNode !== before.request?.selectedNode ||
      !isDeepStrictEqual(after.request?.annotations, before.request?.annotations)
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
        if (claim.attributes) task.dependsOn(TOPICS.attributesClasses);
        throw step.failure;
      case "trigger-resync": {
        await sleep(RESYNC_DELAY_MS, task.interrupt);
        const annotations = { [KEYS.classSeen]: step.storageClass.uid };
        return void (await this.cache.edit(claim, { annotations }, this.#context.leaderGuard));
      }
      case "reschedule":
        return this.#selectedNodes.reschedule(claim, step.node);
      case "create":
        return this.#create(claim, await onServer(this.#context, claim, step, task), task).catch((error: unknown) => {
          throw blameAttributes(error, claim, step.attribute);
        });
      case "settle":
        return this.#settle(claim, step.backendRef, task);
      case "release":
        await confirmOriginal(this.#context, claim);
        return this.#intents.removeFinalizer(claim);
    }
  }

  async recordFailure(claim: Claim, cause: Failure, task: Task): Promise<void> {
    const failure = withKeptVolumes(this.#context.cluster, claim, cause);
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

  async #create(claim: Claim, step: Step<"create">, task: Task): Promise<Result> {
    const { backendRef, storageClass, config } = step;
    const { cluster, report } = this.#context;
    const { namespace, name, bytes, request } = claim;
    const backend = await report.step("open", "open the back end", () => this.#open(claim, backendRef, task));
    const doing = `create the ${formatQuantity(bytes)} volume`;
    const creator = new Creator(this.#context, this.#provisionable, claim, task, doing);
    const { source, node } = await this.#prepare(claim, step, backend, creator.call, task);
    const allowed = storageClass.topologies;
    if (allowed) task.dependsOn(TOPICS.segments);
    const wanted = requestOf(this.#context, claim, { backendRef, backend }, step, creator.call);
    const { gidRange, settings, endpoint } = config;
    const attempts = this.#intents.store(claim, backendRef, { gidRange, beforeNew: creator.stillWanted });
    const order: Order<VolumeSpec> = {
      isRetry: task.failures > 0 || claim.intent !== undefined || claim.lastFailure !== undefined,
      // A restore of etcd forgets intents and PVs. Only a claim that was seen to be created is known to have had none.
      mayExist: this.cache.wasListed(claim),
      reads: source,
      spec: (owner) => ({
        owner,
        namespace,
        claim: name,
        bytes,
        isShared: isShared(request?.accessModes ?? []),
        nodes: () => (node ? [node] : [...cluster.nodes.values()].filter((one) => !allowed || matches(one, allowed))),
        allowed,
        checkPlace: wanted.checkPlace,
        source,
        gid: attempts.claim().intent?.parsed?.gid,
        settings,
        annotations: request?.annotations,
      }),
      announcement(ahead) {
        const place = endpoint.url ? ` at ${endpoint.url}` : "";
        const queue = ahead > 0 ? "; it waits for its turn, because the back end is busy with earlier jobs" : "";
        return `Creating a ${formatQuantity(bytes)} ${backendRef.backend} volume${place}${queue}`;
      },
    };
    const ensured = await report
      .step("create", doing, () => creator.ensure(backend, soughtFor(claim, backendRef), attempts, order))
      .catch(async (error: unknown) => {
        const isFull = error instanceof Failure && error.code === "NoSpace";
        const mayMove = node && backend.topology?.followsNode(settings);
        if (isFull && mayMove && attempts.latest().outcome === "known")
          await this.#selectedNodes.handBack(attempts.claim(), error);
        throw error;
      });
    if (!attempts.claim().intent) await this.#adoptUnrecorded(attempts, ensured.items);
    const run = { backendRef, backend, creator, wanted, begunWith: storageClass, attempts };
    await this.#commit(attempts.claim(), run, ensured);
    return { next: "recheck", afterMs: 0 };
  }

  /** Resolves with the claim's source, once that has our finalizer, and with the node that the volume is made for. */
  async #prepare(
    claim: Claim,
    { backendRef, config: { backendType }, source }: Step<"create">,
    backend: Backend,
    call: LifecycleCall,
    task: Task,
  ): Promise<{ source?: Source; node?: Node }> {
    const { report } = this.#context;
    if (source?.kind === "volume") task.dependsOn(TOPICS.references(source.pvName));
    const held =
      source &&
      (await report.step("source", `read the claim's source`, async () => {
        await awaitReady(backend, call);
        return holdSource(this.#context, { backend, backendType }, claim, source, call);
      }));
    // Any copy but the restore of a backup is made where its source is.
    if (held && !(held.kind === "snapshot" && held.isBackup)) return { source: held };
    return { source: held, node: await this.#selectedNodes.locate(claim, backendRef, backend, call) };
  }

  /** Takes up a volume that the claim has no record of. It may hold data, so a choice between two is not guessed. */
  async #adoptUnrecorded(attempts: ClaimAttempts, volumes: readonly Volume[]): Promise<void> {
    if (volumes.length > 1) {
      const ids = volumes.map(({ id }) => id).join(" and ");
      throw new Failure("Conflict", `volumes ${ids} were both made for this claim, and either may hold its data`, {
        fix: `Bind the right one: stowage audit --take-back ID --claim ${attempts.claim().key} | kubectl create -f -`,
      });
    }
    await attempts.save({ deadline: 0 });
    attempts.learn("unknown-delivered");
  }

  async #settle(claim: Claim, backendRef: BackendRef, task: Task): Promise<Result> {
    const { cluster, report, leaderGuard } = this.#context;
    // A stale copy of a claim that has since been bound and removed would put a retained volume up for deletion.
    // An empty conditional write changes nothing, and fails unless the copy is current.
    await this.cache.edit(claim, {}, leaderGuard);
    const doing = "find out whether an earlier attempt made a volume";
    const creator = new Creator(this.#context, this.#provisionable, claim, task, doing);
    const { backend, found } = await report.step("settle", doing, async () => {
      const opened = await this.#open(claim, backendRef, task);
      const attempts = this.#intents.store(claim, backendRef);
      return { backend: opened, found: await creator.settle(opened, soughtFor(claim, backendRef), attempts) };
    });
    if (found) {
      const afresh = decideClaim(cluster, claim, true);
      const asked = afresh.do === "create" ? afresh : { storageClass: cluster.ownClassOf(claim) };
      const wanted = requestOf(this.#context, claim, { backendRef, backend }, asked, creator.call);
      await this.#commit(claim, { backendRef, backend, creator, wanted }, found);
    }
    // A new PV starts the next run by itself.
    return { next: "recheck", afterMs: found ? 1_000 : 0 };
  }

  async #commit(claim: Claim, run: Run, { items: [made, twin], isJustMade }: Ensured<Volume>): Promise<void> {
    const { cluster, report, leaderGuard } = this.#context;
    const { backendRef, backend, creator, begunWith } = run;
    const sought = soughtFor(claim, backendRef);
    if (twin) await creator.watchForTwins(sought);
    let [volume, affinity]: [Volume, Affinity?] = [made];
    if (!sought.isUnwanted) {
      await ensureAttributes(this.#context, claim, { backendRef, backend, volume }, creator.call);
      affinity = await this.#verify(run, made, { isCopy: Boolean(sought.isCopy), isJustMade });
      const grow = (): Promise<Volume> => growCopy(backend, made, claim.bytes, { ...creator.call, isRetry: false });
      if (sought.isCopy) volume = await report.step("expand", `grow the copy to ${formatQuantity(claim.bytes)}`, grow);
    }
    const isNew = await createPV(this.#context, claim, backendRef, volume, { begunWith, isJustMade, affinity });
    // An earlier leader's PV may have landed first, with another volume.
    const rival = isNew ? undefined : await cluster.pvs.fetch({ name: pvNameFor(claim) }, leaderGuard);
    if (rival && !rival.references.includes(volume.id)) await creator.watchForTwins(sought);
  }

  /** Resolves with the nodes that can reach the volume, once it is known to be what and where its request says. */
  async #verify(
    { backend, creator: { call }, wanted, attempts }: Run,
    volume: Volume,
    { isCopy, isJustMade }: { isCopy: boolean; isJustMade: boolean },
  ): Promise<Affinity | undefined> {
    const { report, shared } = this.#context;
    const reach = await shared(Zones).affinityOf(backend, volume, call);
    const misfit = await report.step("verify", `check volume ${volume.id} against its request`, async () => {
      if (isCopy) await finishCopy(backend, volume, wanted, call);
      return findMisfit(backend, volume, { ...wanted, reach }, call);
    });
    if (misfit) throw await reject(this.#context, { backend, volume, misfit }, call, isJustMade ? attempts : undefined);
    return reach;
  }
}

function soughtFor(claim: Claim, backendRef: BackendRef): Sought {
  return { ...backendRef, isCopy: claim.request?.dataSource && true, isUnwanted: isUnwanted(claim) };
}
