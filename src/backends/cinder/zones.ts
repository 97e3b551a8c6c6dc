// Cinder and Nova name their zones independently. A name that both have is taken to be one place.
import { LRUCache } from "lru-cache";
import * as z from "zod/mini";
import { abortable, UNINTERRUPTED } from "../../base/async.ts";
import type { Affinity, Call, NodeIdentity, NodeLabels, Topology, Volume } from "../backend.ts";
import { labelValue } from "../shared/labels.ts";
import type { Settings } from "./class-parameters.ts";
import type { Connection } from "./connection.ts";
import { ZONE_LABEL } from "./legacy-pvs.ts";
import { serverIdsOf, type Servers } from "./servers.ts";
import type { Service } from "./service.ts";

const LIST_LIFETIME_MS = 60_000;
/** How many nodes a create asks Nova about, while it knows the zone of none. */
const SAMPLED_NODES = 8;

const Listed = z.object({
  availabilityZoneInfo: z.array(z.object({ zoneName: z.string(), zoneState: z.object({ available: z.boolean() }) })),
});

export async function zonesOf(service: Service, call: Call): Promise<string[]> {
  const zones = (await service.read({ route: "/os-availability-zone" }, Listed, call)).availabilityZoneInfo;
  return zones.filter(({ zoneState }) => zoneState.available).map(({ zoneName }) => zoneName);
}

interface Services {
  cinder: Service;
  nova: Service;
  servers: Servers;
}

export class Zones implements Topology<Settings> {
  readonly adviceOnOtherNodes = "If the Secret has several clouds, set the class's parameter cloud to the nodes' one.";
  readonly #cloud: Services;
  readonly #connection: Connection;
  readonly #lists = new LRUCache<Service, string[]>({
    max: 2,
    ttl: LIST_LIFETIME_MS,
    fetchMethod: (service) => zonesOf(service, { signal: UNINTERRUPTED }),
  });
  /** By server id, as last read. Empty for one that has none, or does not exist. */
  readonly #ofServer = new LRUCache<string, string>({ max: 20_000 });

  constructor(cloud: Services, connection: Connection) {
    this.#cloud = cloud;
    this.#connection = connection;
  }

  async labelsOf(node: NodeIdentity, call: Call): Promise<NodeLabels | undefined> {
    for (const id of serverIdsOf(node)) {
      const server = await this.#cloud.servers.find(id, call);
      this.#ofServer.set(id, server?.zone ?? "");
      // A shelved server is in no zone, and keeps the label that it has.
      if (server) return server.zone ? { [ZONE_LABEL]: labelValue(server.zone) } : {};
    }
    return undefined;
  }

  /** A volume in a zone that Nova does not have can go to any server. */
  async affinityOf({ zone = "" }: Pick<Volume, "zone">, call: Call): Promise<Affinity> {
    const hasServers = async (): Promise<boolean> =>
      [...this.#ofServer.values()].includes(zone) || (await this.#listOf(this.#cloud.nova, call)).includes(zone);
    const isPinned = zone !== "" && !this.#connection.attachesAcrossZones && (await hasServers());
    return [{ [ZONE_LABEL]: isPinned ? [labelValue(zone)] : [] }];
  }

  followsNode({ zone }: Settings): boolean {
    return zone === undefined;
  }

  /** The zones that Cinder has. */
  forVolumes(call: Call): Promise<string[]> {
    return this.#listOf(this.#cloud.cinder, call);
  }

  /** The zones of all the nodes that have been asked about. */
  ofKnownNodes(): string[] {
    return [...new Set(this.#ofServer.values())].filter(Boolean);
  }

  #listOf(service: Service, { signal }: Call): Promise<string[]> {
    return abortable(this.#lists.forceFetch(service), signal);
  }

  async ofNodes(nodes: readonly NodeIdentity[], call: Call): Promise<string[]> {
    const known = (): string[] => nodes.flatMap(serverIdsOf).flatMap((id) => this.#ofServer.get(id) || []);
    if (known().length > 0) return known();
    const unread = nodes.filter((node) => serverIdsOf(node).some((id) => !this.#ofServer.has(id)));
    await Promise.all(unread.slice(0, SAMPLED_NODES).map((node) => this.labelsOf(node, call)));
    return known();
  }
}
