// A disk can be reached from the hosts that mount its datastore. A node has a label for each datastore of its host.
import { LRUCache } from "lru-cache";
import { abortable, UNINTERRUPTED } from "../../base/async.ts";
import { digest } from "../../base/text.ts";
import type { Affinity, Topology } from "../backend.ts";
import type { Settings } from "./class-parameters.ts";
import { datastoreFor } from "./connection.ts";
import type { Datastore } from "./datastores.ts";
import type { Inventory } from "./inventory.ts";

/** Long enough for a batch of claims to share one read. */
const LIFETIME_MS = 5_000;

function labelOf(datastoreUrl: string): string {
  return `stowage.internal/datastore-${digest(12, datastoreUrl)}`;
}

/** The nodes that reach a datastore. `zones` has the labels that each host gets from its tags. */
export function reachOf(
  { url, hosts }: Pick<Datastore, "url" | "hosts">,
  zones: ReadonlyMap<string, Readonly<Record<string, string>>>,
): Affinity {
  const mounted = { [labelOf(url)]: ["true"] };
  const terms = Array.from(hosts.keys(), (host) => ({
    ...Object.fromEntries(Object.entries(zones.get(host) ?? {}).map(([key, value]) => [key, [value]])),
    ...mounted,
  }));
  return terms.length > 0 ? [...new Map(terms.map((term) => [JSON.stringify(term), term])).values()] : [mounted];
}

export function createTopology({ vcenter, vms, datastores, tags }: Inventory): Topology<Settings> {
  const recent = new LRUCache({
    max: 1,
    ttl: LIFETIME_MS,
    fetchMethod: () => datastores.all({ signal: UNINTERRUPTED }),
  });
  return {
    async labelsOf(node, call) {
      const [host] = await vms.hostsOf([node], call);
      if (!host) return undefined;
      const [all, zones] = await Promise.all([datastores.all(call), tags.labelsOfHosts(call)]);
      // The label of a datastore that vCenter no longer has is not removed, because PVs whose disks were moved off it
      // still require it.
      const mounts = all.map(({ url, hosts }) => [labelOf(url), hosts.has(host) ? "true" : null]);
      return { ...Object.fromEntries(mounts), ...zones.get(host) };
    },

    async affinityOf({ location }, call) {
      const zones = await tags.labelsOfHosts(call);
      const all = zones.size > 0 ? await abortable(recent.forceFetch("all"), call.signal) : [];
      return reachOf(all.find(({ url }) => url === location) ?? { url: location, hosts: new Map() }, zones);
    },

    followsNode(settings) {
      const { name, url } = datastoreFor(vcenter.connection, settings);
      return !name && !url;
    },
  };
}
