// A disk can be reached from the hosts that mount its datastore. A node has a label for each datastore of its host.
import { LRUCache } from "lru-cache";
import { abortable, UNINTERRUPTED } from "../../base/async.ts";
import { digest } from "../../base/text.ts";
import type { Topology } from "../backend.ts";
import type { Settings } from "./class-parameters.ts";
import type { Inventory } from "./inventory.ts";

/** Long enough for a batch of claims to share one read. */
const LIFETIME_MS = 5_000;

function labelOf(datastoreUrl: string): string {
  return `stowage.internal/datastore-${digest(12, datastoreUrl)}`;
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
      const mounted = { [labelOf(location)]: ["true"] };
      const zones = await tags.labelsOfHosts(call);
      if (zones.size === 0) return [mounted];
      const all = await abortable(recent.forceFetch("all"), call.signal);
      const hosts = all.find(({ url }) => url === location)?.hosts.keys() ?? [];
      const terms = Array.from(hosts, (host) => ({
        ...Object.fromEntries(Object.entries(zones.get(host) ?? {}).map(([key, value]) => [key, [value]])),
        ...mounted,
      }));
      return terms.length > 0 ? [...new Map(terms.map((term) => [JSON.stringify(term), term])).values()] : [mounted];
    },

    followsNode: ({ datastore, url, policy }) =>
      !datastore && !url && Boolean(policy || !vcenter.connection.defaultDatastore),
  };
}
