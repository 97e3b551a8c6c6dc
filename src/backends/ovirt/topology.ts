// A disk can be attached only to the VMs of its storage domain's data center.
import * as z from "zod/mini";
import type { Affinity, Call, NodeIdentity, Topology, VolumeSpec } from "../backend.ts";
import type { Settings } from "./class-parameters.ts";
import type { Domain } from "./domains.ts";
import type { Engine } from "./engine.ts";
import { machineIdsOf } from "./identity.ts";
import type { Inventory } from "./inventory.ts";
import { place } from "./placement.ts";
import { findById } from "./resources.ts";

/** Its value is the data center's id, which outlasts a rename. */
const DATA_CENTER_LABEL = "stowage.internal/ovirt-data-center";

const Link = z.object({ id: z.string() });
const Vm = z.object({ cluster: Link });
const Cluster = z.object({ data_center: Link });

export function createTopology({ engine, domains }: Inventory): Topology<Settings> {
  return {
    async labelsOf(node, call) {
      const dataCenterId = await dataCenterOf(engine, node, call);
      return dataCenterId === undefined ? undefined : { [DATA_CENTER_LABEL]: dataCenterId };
    },
    affinityOf: async ({ location }, call) => reachOf(await domains.named(location, call)),
    followsNode: () => false,
  };
}

export function reachOf({ dataCenterId }: Domain): Affinity {
  return [{ [DATA_CENTER_LABEL]: dataCenterId ? [dataCenterId] : [] }];
}

/** Nothing is free for a single node that is in another data center. */
export async function freeBytesFor(
  { engine, domains }: Inventory,
  settings: Settings,
  call: Call & Pick<VolumeSpec, "nodes">,
): Promise<number> {
  const { freeBytes = 0, reserveBytes, dataCenterId } = (await place(engine, domains, settings, call)).domain;
  const [node, other] = call.nodes?.() ?? [];
  const isElsewhere = node && !other && (await dataCenterOf(engine, node, call)) !== dataCenterId;
  return isElsewhere ? 0 : Math.max(0, freeBytes - reserveBytes);
}

export async function dataCenterOf(engine: Engine, node: NodeIdentity, call: Call): Promise<string | undefined> {
  const vm = await findById(engine, { route: "/vms/:id", ids: [machineIdsOf(node)[0] ?? ""] }, Vm, call);
  const cluster = vm && (await findById(engine, { route: "/clusters/:id", ids: [vm.cluster.id] }, Cluster, call));
  return cluster?.data_center.id;
}
