import type { Affinity, Backend, Call, NodeLabels, Topology, Volume } from "../../backends/backend.ts";
import { asFailure, type Failure } from "../../base/failure.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { trustedBackends, type BackendRef } from "../../cluster/endpoints.ts";
import { TOPICS } from "../../cluster/topics.ts";
import type { Result, Task } from "../../kube/work-queue.ts";
import { matches, type Node } from "../../records/node.ts";
import type { Context, Controller, Worker } from "../controller.ts";
import { aboutNode, failedTo } from "../events.ts";

/** Nodes are polled, because a back end does not report that a VM has moved. */
const REFRESH_MS = 300_000;
const RETRY_MS = 5_000;

interface Answer {
  /** Absent for a node that is no machine of the back end. */
  labels?: NodeLabels;
  /** What the Node said of its machine when it was asked about. */
  identity: string;
  at: number;
}

/** Labels each Node with where its VM is, and pins new PVs to those labels. */
export class Zones implements Controller<Node> {
  readonly cache: Cluster["nodes"];
  readonly #context: Context;
  /** By Node uid, and then by endpoint. */
  readonly #answers = new Map<string, Map<string, Answer>>();
  readonly #unmatched = new Set<string>();
  #worker?: Worker;

  constructor(context: Context) {
    this.#context = context;
    this.cache = context.cluster.nodes;
  }

  needsWork(node: Node): boolean {
    return this.#backendsFor(node).some((backendRef) => {
      const answer = this.#current(node, backendRef);
      return !answer || Object.keys(changesTo(node, answer.labels)).length > 0;
    });
  }

  wakes(after: Node, before: Node): boolean {
    return identityOf(after) !== identityOf(before);
  }

  forget({ uid }: Node): void {
    this.#answers.delete(uid);
  }

  watch(worker: Worker): void {
    const { cluster, leader } = this.#context;
    this.#worker = worker;
    cluster.allowlists.subscribe(leader.signal, worker.reviewAll);
  }

  async reconcile(node: Node, task: Task): Promise<Result | void> {
    const { backends, report, leaderGuard } = this.#context;
    const backendRefs = this.#backendsFor(node);
    if (backendRefs.length === 0) return;
    task.dependsOn(TOPICS.allowlist);
    let labels: NodeLabels | undefined;
    let trouble: Failure | undefined;
    for (const backendRef of backendRefs) {
      try {
        const { topology } = await backends.open(backendRef, task);
        const found = topology && (await this.labelsOf(node, backendRef, topology, { signal: task.interrupt }));
        if (found) labels = { ...labels, ...found };
      } catch (error) {
        task.interrupt.throwIfAborted();
        trouble ??= asFailure(error);
      }
    }
    // One back end that is down is no failure for a node that is a VM of another.
    if (trouble && !labels) {
      throw failedTo(
        `find the zone of node ${node.name}`,
        trouble.with({ retryAfterMs: Math.max(RETRY_MS, trouble.retryAfterMs) }),
      );
    }
    const changes = changesTo(this.cache.get(node.key) ?? node, labels);
    if (Object.keys(changes).length > 0) {
      await report.step("label", `label node ${node.name}`, () =>
        this.cache.edit(node, { labels: changes, status: {}, unconditional: true }, leaderGuard),
      );
    }
    return { next: "recheck", afterMs: trouble ? RETRY_MS * 6 : REFRESH_MS };
  }

  async recordFailure(node: Node, failure: Failure): Promise<void> {
    this.#context.report.fail([aboutNode(node)], "NodeLabelsFailed", failure);
  }

  /** `undefined` for a node that is no machine of this back end. */
  async labelsOf(node: Node, backendRef: BackendRef, topology: Topology, call: Call): Promise<NodeLabels | undefined> {
    const known = this.#current(node, backendRef);
    if (known) return known.labels;
    const labels = await topology.labelsOf(node, call);
    const answers = this.#answers.get(node.uid) ?? new Map<string, Answer>();
    const hasMoved = JSON.stringify(answers.get(backendRef.endpoint)?.labels) !== JSON.stringify(labels);
    answers.set(backendRef.endpoint, { labels, identity: identityOf(node), at: performance.now() });
    this.#answers.set(node.uid, answers);
    if (hasMoved) this.#context.announce(TOPICS.segments);
    return labels;
  }

  /** One node for each set of labels that this back end has given, and whether it has been asked about all. */
  segmentsOf(backendRef: BackendRef): { segments: { labels: Record<string, string>; node: Node }[]; isWhole: boolean } {
    const asked = [...this.cache.values()].filter((node) =>
      this.#backendsFor(node).some(({ endpoint }) => endpoint === backendRef.endpoint),
    );
    const answers = asked.map((node) => ({ node, answer: this.#answers.get(node.uid)?.get(backendRef.endpoint) }));
    const segments = answers.flatMap(({ node, answer }) => {
      const pairs = Object.entries(answer?.labels ?? {}).filter((pair): pair is [string, string] => pair[1] !== null);
      return pairs.length > 0 ? { labels: Object.fromEntries(pairs.toSorted()), node } : [];
    });
    return {
      segments: [...new Map(segments.map((segment) => [JSON.stringify(segment.labels), segment])).values()],
      isWhole: answers.every(({ answer }) => answer),
    };
  }

  /** `undefined` if every node reaches every volume of the back end. */
  async affinityOf({ topology }: Backend, volume: Volume, call: Call): Promise<Affinity | undefined> {
    if (!topology) return undefined;
    return this.#context.report.step("pin", `find which nodes can reach volume ${volume.id}`, async () => {
      const affinity = await topology.affinityOf(volume, call);
      this.#expect(affinity);
      return affinity;
    });
  }

  /** If no Node matches a volume's affinity, the labels may be out of date, so every Node is asked about again. */
  #expect(affinity: Affinity): void {
    const key = JSON.stringify(affinity);
    if (this.#unmatched.has(key) || [...this.cache.values()].some((node) => matches(node, affinity))) return;
    this.#unmatched.add(key);
    for (const answers of this.#answers.values())
      for (const answer of answers.values()) if (answer.labels) answer.at = -Infinity;
    this.#worker?.reviewAll();
  }

  #current(node: Node, { endpoint }: BackendRef): Answer | undefined {
    const answer = this.#answers.get(node.uid)?.get(endpoint);
    const isCurrent = answer?.identity === identityOf(node) && performance.now() - answer.at < REFRESH_MS - RETRY_MS;
    return isCurrent ? answer : undefined;
  }

  #backendsFor(node: Node): BackendRef[] {
    const { cluster } = this.#context;
    if (!node.systemUuid && !node.providerId) return [];
    return trustedBackends(cluster).filter((backendRef) => cluster.accessOf(backendRef)?.isHotPlugged);
  }
}

function identityOf({ systemUuid, providerId }: Node): string {
  return `${systemUuid} ${providerId}`;
}

function changesTo(node: Node, labels: NodeLabels = {}): NodeLabels {
  return Object.fromEntries(Object.entries(labels).filter(([key, value]) => (node.labels[key] ?? null) !== value));
}
