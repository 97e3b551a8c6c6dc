// A disk can be attached only to the VMs of its storage domain's data center.
import * as z from "zod/mini";
import type { Call, NodeIdentity, Topology, VolumeSpec } from "../backend.ts";
import type { Settings } from "./class-parameters.ts";
import type { Domains } from "./domains.ts";
import type { Engine } from "./engine.ts";
import { place } from "./placement.ts";
import { findById } from "./resources.ts";

/** Its value is the data center's id, which outlasts a rename. */
const DATA_CENTER_LABEL = "stowage.internal/ovirt-data-center";

const Link = z.object({ id: z.string() });
const Vm = z.object({ cluster: Link });
const Cluster = z.object({ data_center: Link });

export class DataCenters implements Topology<Settings> {
  readonly #engine: Engine;
  readonly #domains: Domains;
  readonly #machineIdsOf: (node: NodeIdentity) => string[];

  constructor(engine: Engine, domains: Domains, machineIdsOf: (node: NodeIdentity) => string[]) {
    this.#engine = engine;
    this.#domains = domains;
    this.#machineIdsOf = machineIdsOf;
  }

  async labelsOf(node: NodeIdentity, call: Call): Promise<Record<string, string> | undefined> {
    for (const id of this.#machineIdsOf(node)) {
      const vm = await findById(this.#engine, { route: "/vms/:id", ids: [id] }, Vm, call);
      const cluster =
        vm && (await findById(this.#engine, { route: "/clusters/:id", ids: [vm.cluster.id] }, Cluster, call));
      if (cluster) return { [DATA_CENTER_LABEL]: cluster.data_center.id };
    }
    return undefined;
  }

  async affinityOf({ location }: { location: string }, call: Call): Promise<Record<string, string[]>[]> {
    const { dataCenterId } = await this.#domains.named(location, call);
    return [{ [DATA_CENTER_LABEL]: dataCenterId ? [dataCenterId] : [] }];
  }

  followsNode(): boolean {
    return false;
  }

  /** Nothing is free for a single node that is in another data center. */
  async freeBytes(settings: Settings, call: Call & Pick<VolumeSpec, "nodes">): Promise<number> {
    const {
      freeBytes = 0,
      reserveBytes,
      dataCenterId,
    } = (await place(this.#engine, this.#domains, settings, call)).domain;
    const [node, other] = call.nodes?.() ?? [];
    const isElsewhere = node && !other && (await this.labelsOf(node, call))?.[DATA_CENTER_LABEL] !== dataCenterId;
    return isElsewhere ? 0 : Math.max(0, freeBytes - reserveBytes);
  }
}
