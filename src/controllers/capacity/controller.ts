import type { V1CSIStorageCapacity } from "@kubernetes/client-node";
import type { ParsedClass } from "../../backends/class-config.ts";
import { Failure } from "../../base/failure.ts";
import { formatQuantity, MIB } from "../../base/quantity.ts";
import { digest } from "../../base/text.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { backendRefOf } from "../../cluster/endpoints.ts";
import { TOPICS } from "../../cluster/topics.ts";
import { tolerate } from "../../kube/errors.ts";
import type { Wire } from "../../kube/objects.ts";
import { apiVersionOf, CAPACITIES, CLASSES, LEASES } from "../../kube/resources.ts";
import type { Result, Task } from "../../kube/work-queue.ts";
import { KEYS } from "../../records/keys.ts";
import type { StorageClass } from "../../records/storage-class.ts";
import type { Context, Controller } from "../controller.ts";
import { about } from "../events.ts";
import { Zones } from "../zones/controller.ts";
import { CAPACITY_PERIOD_MS } from "./free-space.ts";

/** Stands for no limit. */
const MOST_BYTES = 2 ** 52;

interface Capacity {
  labels: Record<string, string>;
  bytes: number;
}

/** Tells the scheduler, in CSIStorageCapacity objects, how much room each class has for each group of nodes. */
export class CapacityController implements Controller<StorageClass> {
  readonly cache: Cluster["classes"];
  readonly #context: Context;

  constructor(context: Context) {
    this.#context = context;
    this.cache = context.cluster.classes;
  }

  /** The scheduler has no say in a class that binds at once. */
  needsWork({ provisioner, waitsForConsumer }: StorageClass): boolean {
    return provisioner === this.#context.cluster.names.provisioner && waitsForConsumer;
  }

  forget(): void {
    // This deletes the class's capacity objects. Any that it misses do no harm, and the next round deletes them.
    void this.#published().catch(() => undefined);
  }

  async reconcile(storageClass: StorageClass, task: Task): Promise<Result | void> {
    const { client, cluster, report, leaderGuard } = this.#context;
    const { name: className, config } = storageClass;
    if (!this.needsWork(storageClass)) return;
    task.dependsOn(TOPICS.segments);
    // With no object the scheduler would place no pod, and so no claim would ever show what is wrong with the class.
    const { capacities, isWhole } =
      config instanceof Failure
        ? { capacities: [{ labels: {}, bytes: MOST_BYTES }], isWhole: true }
        : await report.step("capacity", `read the free space of class ${className}`, async () => {
            const all = await Promise.all(cluster.serversOf(config).map((one) => this.#read(className, one, task)));
            return { capacities: all.flatMap((one) => one.capacities), isWhole: all.every((one) => one.isWhole) };
          });

    const wanted = new Map(
      capacities.map((one) => [
        `stowage-${digest(20, cluster.names.hash, className, JSON.stringify(one.labels))}`,
        one,
      ]),
    );
    const published = (await this.#published()).filter(({ storageClassName }) => storageClassName === className);
    for (const [name, { labels, bytes }] of wanted) {
      const target = { resource: CAPACITIES, namespace: cluster.namespace, name };
      const capacity = formatQuantity(Math.floor(Math.min(bytes, MOST_BYTES) / MIB) * MIB);
      const present = published.find(({ metadata }) => metadata.name === name);
      if (!present)
        await client.create(target, this.#build(name, className, labels, capacity), leaderGuard).catch(tolerate(409));
      else if (present.capacity !== capacity) await client.patch(target, { capacity }, leaderGuard);
    }
    for (const stale of isWhole ? published.filter(({ metadata }) => !wanted.has(metadata.name)) : [])
      await this.#delete(stale);
    return { next: "recheck", afterMs: CAPACITY_PERIOD_MS };
  }

  async recordFailure(storageClass: StorageClass, failure: Failure): Promise<void> {
    this.#context.report.fail([about(CLASSES, storageClass)], "CapacityUnknown", failure);
  }

  async #read(
    className: string,
    config: ParsedClass,
    task: Task,
  ): Promise<{ capacities: Capacity[]; isWhole: boolean }> {
    const { allowlist, backends } = this.#context;
    const backendRef = backendRefOf(config);
    await allowlist.ensure(className, backendRef);
    const backend = await backends.open(backendRef, task);
    const call = { signal: task.interrupt };
    if (!backend.topology) {
      return { capacities: [{ labels: {}, bytes: await backend.freeBytes(config.settings, call) }], isWhole: true };
    }
    const { segments, isWhole } = this.#context.shared(Zones).segmentsOf(backendRef);
    const read = async ({ labels, node }: (typeof segments)[number]): Promise<Capacity> => ({
      labels,
      bytes: await backend.freeBytes(config.settings, { ...call, nodes: () => [node] }),
    });
    return { capacities: await Promise.all(segments.map(read)), isWhole };
  }

  /** Lists our capacity objects, and deletes those of classes that no longer need them. */
  async #published(): Promise<Wire<V1CSIStorageCapacity>[]> {
    const { client, cluster, leader } = this.#context;
    const all: Wire<V1CSIStorageCapacity>[] = [];
    const query = { labelSelector: `${KEYS.nameHash}=${cluster.names.hash}` };
    await client.list<V1CSIStorageCapacity>(
      { resource: CAPACITIES, namespace: cluster.namespace },
      query,
      leader.signal,
      (one) => all.push(one),
    );
    const isNeeded = ({ storageClassName }: V1CSIStorageCapacity): boolean =>
      cluster.ownClassOf({ className: storageClassName })?.waitsForConsumer === true;
    for (const stale of all.filter((one) => !isNeeded(one))) await this.#delete(stale);
    return all.filter(isNeeded);
  }

  #delete({ metadata: { namespace, name, uid } }: Wire): Promise<void> {
    return this.#context.client.delete({ resource: CAPACITIES, namespace, name }, { uid }, this.#context.leaderGuard);
  }

  #build(
    name: string,
    storageClassName: string,
    matchLabels: Capacity["labels"],
    capacity: string,
  ): V1CSIStorageCapacity {
    const { names, lease } = this.#context.cluster;
    const labels = {
      [KEYS.nameHash]: names.hash,
      "csi.storage.k8s.io/drivername": names.csiDriver ?? "",
      "csi.storage.k8s.io/managed-by": "stowage",
    };
    const ownerReferences = lease && [
      { apiVersion: apiVersionOf(LEASES), kind: LEASES.kind, name: lease.name, uid: lease.uid },
    ];
    return { metadata: { name, labels, ownerReferences }, storageClassName, nodeTopology: { matchLabels }, capacity };
  }
}
