import type { Backend, Volume } from "../../backends/backend.ts";
import { sleep } from "../../base/async.ts";
import { asFailure, Failure } from "../../base/failure.ts";
import { formatQuantity } from "../../base/quantity.ts";
import { excerpt, isObjectName } from "../../base/text.ts";
import type { BackendRef } from "../../cluster/endpoints.ts";
import { TOPICS } from "../../cluster/topics.ts";
import { CLAIMS } from "../../kube/resources.ts";
import type { Result, Task } from "../../kube/work-queue.ts";
import { attemptChange } from "../../lifecycle/attempt.ts";
import type { Claim } from "../../records/claim.ts";
import { KEYS, KUBERNETES_KEYS } from "../../records/keys.ts";
import { noteFailure, type Context, type Controller } from "../controller.ts";
import { about, staleRun } from "../events.ts";
import { publish } from "./create-pv.ts";
import { decideClaim, type ClaimStep } from "./decide.ts";
import { Intents } from "./intents.ts";

/** Gives the PV controller's own cache time to learn of a new class. */
const NUDGE_DELAY_MS = 200;
/** Routine events wait for a burst to end. A claim that is queued for this long is told why all the same. */
const BURST_PATIENCE_MS = 30_000;
const IN_BURST = "Waiting behind a burst of claims, which the API server is taking as fast as it can";

type Step<Name> = Extract<ClaimStep, { do: Name }>;

/** Takes a claim from assigned to bound: intent, create, publish, release. */
export class ProvisionController implements Controller<Claim> {
  readonly cache: Context["cluster"]["claims"];
  readonly #context: Context;
  readonly #intents: Intents;

  constructor(context: Context) {
    this.#context = context;
    this.#intents = new Intents(context);
    this.cache = context.cluster.claims;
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
      after.request?.selectedNode !== before.request?.selectedNode
    );
  }

  forget(claim: Claim): void {
    this.#intents.forget(claim);
  }

  async reconcile(claim: Claim, task: Task): Promise<Result | void> {
    const step = this.#decide(claim);
    task.dependsOn(TOPICS.storageClass(claim.className));
    switch (step.do) {
      case "refuse":
        throw step.failure;
      case "nudge":
        await sleep(NUDGE_DELAY_MS, task.interrupt);
        await this.cache.edit(
          claim,
          { annotations: { [KEYS.classSeen]: step.storageClass.uid } },
          this.#context.leaderGuard,
        );
        return;
      case "reschedule":
        return this.#reschedule(claim, step.node);
      case "create":
        return this.#create(claim, step, task);
      case "settle":
        // A stale copy of a claim that has since been bound and removed would put a retained volume up for deletion.
        // An empty conditional write changes nothing, and fails unless the copy is current.
        await this.cache.edit(claim, {}, this.#context.leaderGuard);
        await this.#settle(claim, step, task);
        // A PV that was published starts the next run by itself.
        return { next: "recheck", afterMs: this.#intents.stateOf(claim) === "absent" ? 0 : 1_000 };
      case "release":
        return this.#intents.release(claim);
    }
  }

  async recordFailure(claim: Claim, failure: Failure, task: Task): Promise<void> {
    this.#context.report.fail([about(CLAIMS, claim)], "ProvisioningFailed", failure);
    // A claim whose back end made nothing must stay deletable, even if this process never runs again.
    if (this.#intents.stateOf(claim) === "absent") await this.#intents.release(claim);
    await noteFailure(this.#context, this.cache, claim, { noted: claim.lastFailure, failure, task });
  }

  #decide(claim: Claim): ClaimStep {
    return decideClaim(this.#context.cluster, claim, this.#intents.stateOf(claim) === "absent");
  }

  #progress(claim: Claim): (message: string) => void {
    return (message) => this.#context.report.tell(about(CLAIMS, claim), "Provisioning", message);
  }

  async #open(claim: Claim, backendRef: BackendRef, task: Task): Promise<Backend> {
    await this.#context.allowlist.ensure(claim.className ?? "", backendRef);
    return this.#context.backends.open(backendRef, task);
  }

  async #create(started: Claim, { backendRef, config }: Step<"create">, task: Task): Promise<Result | void> {
    const { client, report, leader, ownerTag } = this.#context;
    const { uid, namespace, name, bytes } = started;
    const backend = await report.step("open", "open the back end", () => this.#open(started, backendRef, task));
    const isRetry = task.failures > 0 || started.intent !== undefined || started.lastFailure !== undefined;
    const spec = { owner: { tag: ownerTag, uid }, namespace, claim: name, bytes, isRetry, settings: config.settings };
    let claim = started;
    let sent = false;
    let reminder: NodeJS.Timeout | undefined;
    const progress = this.#progress(claim);
    const attempt = {
      signal: leader.signal,
      interrupt: task.interrupt,
      progress,
      queued: (ahead: number) => {
        const place = config.endpoint.url ? ` at ${config.endpoint.url}` : "";
        const queue = ahead > 0 ? "; waiting for a job slot, as earlier jobs fill them all" : "";
        const message = `Creating a ${formatQuantity(bytes)} ${backendRef.backend} volume${place}${queue}`;
        report.tell(about(CLAIMS, claim), "Provisioning", message, { routine: true });
        if (ahead > 0) reminder = setTimeout(() => client.traffic.isCongested && progress(IN_BURST), BURST_PATIENCE_MS);
      },
      record: async (deadline: number) => {
        // The claim may have changed while the create was queued.
        const latest = this.cache.get(claim.key);
        if (latest?.uid !== uid || this.#decide(latest).do !== "create") throw staleRun();
        claim = await this.#intents.record(latest, backendRef, deadline, config.gidRange);
      },
      sending: () => {
        leader.assertHeld();
        this.#intents.forget(claim);
        clearTimeout(reminder);
        sent = true;
      },
    };

    let volume: Volume;
    try {
      volume = await report.step("create", `create the ${formatQuantity(bytes)} volume`, () =>
        attemptChange(backend, attempt, (job) => backend.create({ ...spec, gid: claim.intent?.parsed?.gid }, job)),
      );
    } catch (error) {
      if (!sent || leader.signal.aborted) throw error;
      return this.#afterFailedCreate(claim, backendRef, asFailure(error), task);
    } finally {
      clearTimeout(reminder);
    }
    this.#intents.learn(claim, "delivered");
    await publish(this.#context, claim, { backendRef, backend, volumes: [volume] });
    return { next: "recheck", afterMs: 0 };
  }

  /** Settles a doubtful create at once, and backs off only if it made nothing. */
  async #afterFailedCreate(claim: Claim, backendRef: BackendRef, failure: Failure, task: Task): Promise<Result> {
    if (failure.outcome !== "unknown") this.#intents.learn(claim, failure.outcome === "known" ? "absent" : "delivered");
    if (failure.outcome === "known") throw failure;
    await this.recordFailure(claim, failure, task).catch(() => undefined);
    await this.#settle(claim, { do: "settle", backendRef, deadline: claim.intent?.parsed?.deadline ?? Infinity }, task);
    if (this.#intents.stateOf(claim) !== "absent") return { next: "recheck", afterMs: 0 };
    const latest = this.cache.get(claim.key);
    if (latest && this.#intents.stateOf(latest) === "absent") await this.#intents.release(latest);
    return { next: "retry", atLeastMs: failure.retryAfterMs };
  }

  async #settle(claim: Claim, { backendRef, deadline }: Step<"settle">, task: Task): Promise<void> {
    const { cluster, report, ownerTag } = this.#context;
    const accountedFor = (id: string): boolean => cluster.volumesWithId(id).length > 0;
    const found = await report.step("settle", "find out whether an earlier attempt made a volume", async () => {
      const backend = await this.#open(claim, backendRef, task);
      const call = { signal: task.interrupt, progress: this.#progress(claim) };
      const volumes = await backend.settle(
        { tag: ownerTag, uid: claim.uid },
        {
          ...call,
          deadline: await settlingDeadline(backend, this.#intents.stateOf(claim) === "delivered" ? 0 : deadline, call),
          accountedFor,
        },
      );
      // A volume that some PV already stands for is that PV's, whatever mark it carries.
      return { backendRef, backend, volumes: volumes.filter(({ id }) => !accountedFor(id)) };
    });
    if (found.volumes.length === 0) return this.#intents.learn(claim, "absent");
    this.#intents.learn(claim, "delivered");
    await publish(this.#context, claim, found);
  }

  async #reschedule(claim: Claim, node: string): Promise<Result | void> {
    const { cluster, report, leaderGuard } = this.#context;
    if (isObjectName(node) && (await cluster.nodes.fetch({ name: node }, leaderGuard)))
      return { next: "recheck", afterMs: 100 };
    await this.cache.edit(claim, { annotations: { [KUBERNETES_KEYS.selectedNode]: null } }, leaderGuard);
    const failure = new Failure("NotFound", `the selected node ${excerpt(node, 253)} no longer exists`, {
      fix: "None is needed; the claim has been handed back to the scheduler.",
    });
    report.fail([about(CLAIMS, claim)], "ProvisioningFailed", failure);
  }
}
