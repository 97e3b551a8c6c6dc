import type { Backend } from "../../backends/backend.ts";
import { Failure } from "../../base/failure.ts";
import { excerpt, isObjectName } from "../../base/text.ts";
import type { BackendRef } from "../../cluster/endpoints.ts";
import { CLAIMS } from "../../kube/resources.ts";
import type { Result } from "../../kube/work-queue.ts";
import type { LifecycleCall } from "../../lifecycle/locks.ts";
import { awaitReady } from "../../lifecycle/queue.ts";
import type { Claim } from "../../records/claim.ts";
import { KUBERNETES_KEYS } from "../../records/keys.ts";
import type { Node } from "../../records/node.ts";
import type { Context } from "../controller.ts";
import { about, staleRun } from "../events.ts";
import { Zones } from "../zones/controller.ts";

/** Checks the node that the scheduler chose for a claim, and hands the claim back if no volume can be made there. */
export class SelectedNodes {
  readonly #context: Context;
  /** The uids of claims that have been handed back once because their node is no machine of the back end. */
  readonly #handedBack = new Set<string>();

  constructor(context: Context) {
    this.#context = context;
  }

  forget(claim: Claim): void {
    this.#handedBack.delete(claim.uid);
  }

  /** The node that the claim's volume is to be made for, if any. */
  async locate(claim: Claim, backendRef: BackendRef, backend: Backend, call: LifecycleCall): Promise<Node | undefined> {
    const { cluster, report } = this.#context;
    const node = cluster.nodes.get(claim.request?.selectedNode ?? "");
    const { topology } = backend;
    // A Node that has not said which machine it is cannot be shown to be the wrong one.
    if (!topology || !node || !(node.systemUuid ?? node.providerId)) return node;
    const labels = await report.step("locate", `find the VM of node ${node.name}`, async () => {
      await awaitReady(backend, call);
      return this.#context.shared(Zones).labelsOf(node, backendRef, topology, call);
    });
    if (labels) return node;
    // If the scheduler chooses that node again, the volume is made anyway, and its PV's affinity steers the pod.
    if (this.#handedBack.has(claim.uid)) return undefined;
    this.#handedBack.add(claim.uid);
    const cause = `the selected node ${node.name} is not a VM of the ${backendRef.backend} back end`;
    const advice = "Keep this pod on nodes that are, or check that the Secret's user may see the node's VM.";
    const fix = [advice, topology.adviceOnOtherNodes].filter(Boolean).join(" ");
    return this.handBack(claim, new Failure("NotFound", cause, { fix }));
  }

  /** For a node that the cache does not have, which may only mean that the cache is behind. */
  async reschedule(claim: Claim, node: string): Promise<Result> {
    const { cluster, leaderGuard } = this.#context;
    if (isObjectName(node) && (await cluster.nodes.fetch({ name: node }, leaderGuard)))
      return { next: "recheck", afterMs: 100 };
    const cause = `the selected node ${excerpt(node, 253)} no longer exists`;
    return this.handBack(claim, new Failure("NotFound", cause, { fix: "None is needed." }));
  }

  /** Lets the scheduler choose again. No create may be running. */
  async handBack(claim: Claim, cause: Failure): Promise<never> {
    const { cluster, report, leaderGuard } = this.#context;
    const latest = cluster.claims.get(claim.key);
    if (latest?.uid !== claim.uid || latest.request?.selectedNode !== claim.request?.selectedNode) throw staleRun();
    await cluster.claims.edit(latest, { annotations: { [KUBERNETES_KEYS.selectedNode]: null } }, leaderGuard);
    const fix = `${cause.fix} The claim has been handed back to the scheduler.`;
    report.fail([about(CLAIMS, claim)], "ProvisioningFailed", cause.with({ fix }));
    throw staleRun();
  }
}
