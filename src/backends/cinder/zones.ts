// Cinder and Nova name their zones independently. A name that both have is taken to be one place.
import { LRUCache } from "lru-cache";
import * as z from "zod/mini";
import { abortable, UNINTERRUPTED } from "../../base/async.ts";
import { digest } from "../../base/text.ts";
import type { Affinity, Call, NodeIdentity, NodeLabels, Topology, Volume, VolumeSpec } from "../backend.ts";
import { labelValue } from "../shared/labels.ts";
import type { Settings } from "./class-parameters.ts";
import type { Connection } from "./connection.ts";
import { serverIdsOf, type Servers } from "./servers.ts";
import type { Service } from "./service.ts";

/** The key of cinder-csi, which its PVs and classes have. */
export const ZONE_LABEL = "topology.cinder.csi.openstack.org/zone";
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
  async affinityOf({ zone = "" }: Volume, call: Call): Promise<Affinity> {
    const hasServers = async (): Promise<boolean> =>
      [...this.#ofServer.values()].includes(zone) || (await this.#listOf(this.#cloud.nova, call)).includes(zone);
    const isPinned = zone !== "" && !this.#connection.attachesAcrossZones && (await hasServers());
    return [{ [ZONE_LABEL]: isPinned ? [labelValue(zone)] : [] }];
  }

  followsNode({ zone }: Settings): boolean {
    return zone === undefined;
  }

  /**
   * Picks a zone that Cinder has from the nodes' zones, or else from the class's allowed ones. `undefined` lets Cinder
   * choose.
   */
  async choose({ nodes, allowed = [], owner }: VolumeSpec, call: Call): Promise<string | undefined> {
    const ofNodes = await this.#ofNodes(nodes?.() ?? [], call);
    const wanted = ofNodes.length > 0 ? ofNodes.map(labelValue) : allowed.flatMap((term) => term[ZONE_LABEL] ?? []);
    if (wanted.length === 0) return undefined;
    const zones = (await this.#listOf(this.#cloud.cinder, call)).filter((zone) => wanted.includes(labelValue(zone)));
    return zones.toSorted()[Number.parseInt(digest(6, owner.uid), 16) % zones.length];
  }

  #listOf(service: Service, { signal }: Call): Promise<string[]> {
    return abortable(this.#lists.forceFetch(service), signal);
  }

  async #ofNodes(nodes: readonly NodeIdentity[], call: Call): Promise<string[]> {
    const known = (): string[] => nodes.flatMap(serverIdsOf).flatMap((id) => this.#ofServer.get(id) || []);
    if (known().length > 0) return known();
    const unread = nodes.filter((node) => serverIdsOf(node).some((id) => !this.#ofServer.has(id)));
    await Promise.all(unread.slice(0, SAMPLED_NODES).map((node) => this.labelsOf(node, call)));
    return known();
  }
}
