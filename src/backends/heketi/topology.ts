import * as z from "zod/mini";
import { mapLimited } from "../../base/async.ts";
import { ClusterList, Id, listOf } from "./replies.ts";
import type { Session } from "./session.ts";
import { SharedRead } from "../shared/shared-read.ts";

const STEP = "read Heketi's clusters";
const KIB = 1024;

const ClusterReply = z.object({
  nodes: listOf(Id),
  block: z.optional(z.boolean()),
  file: z.optional(z.boolean()),
  volumes: z.optional(listOf(Id)),
  blockvolumes: z.optional(listOf(Id)),
});
const Device = z.object({ state: z.string(), storage: z.object({ free: z.number() }) });
const NodeReply = z.object({ state: z.string(), devices: listOf(Device) });

export interface Cluster {
  id: string;
  block: boolean;
  file: boolean;
  nodes: number;
  /** For each online node, the free bytes on its online devices. */
  online: number[];
}

export class Topology {
  readonly #session: Session;
  readonly #reads = new SharedRead(100, () => this.#clusters());

  constructor(session: Session) {
    this.#session = session;
  }

  cluster(id: string, signal: AbortSignal): Promise<z.infer<typeof ClusterReply> | undefined> {
    return this.#session.find({ step: STEP, route: "/clusters/:id", id, schema: ClusterReply, signal });
  }

  clusters(signal: AbortSignal): Promise<Cluster[]> {
    return this.#reads.get(undefined, signal);
  }

  async #clusters(): Promise<Cluster[]> {
    const { clusters } = await this.#session.read({ step: STEP, route: "/clusters", schema: ClusterList });
    return mapLimited(clusters, 2, async (id) => {
      const cluster = await this.#session.read({ step: STEP, route: "/clusters/:id", id, schema: ClusterReply });
      const nodes = await mapLimited(cluster.nodes, 4, (node) =>
        this.#session.read({ step: STEP, route: "/nodes/:id", id: node, schema: NodeReply }),
      );
      const online = nodes
        .filter(isOnline)
        .map(({ devices }) => devices.filter(isOnline).reduce((sum, { storage }) => sum + storage.free * KIB, 0));
      return { id, block: cluster.block ?? true, file: cluster.file ?? true, nodes: nodes.length, online };
    });
  }
}

function isOnline({ state }: { state: string }): boolean {
  return state === "online";
}
