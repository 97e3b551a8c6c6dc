import { GIB } from "../../base/quantity.ts";
import type { Call, Check } from "../backend.ts";
import { checkClock, checkConnected, failingAs, verdict } from "../shared/checks.ts";
import type { Connection } from "./connection.ts";
import type { CommonSettings, Kind } from "./kind.ts";
import type { Cluster } from "./topology.ts";

/** Stowage works with any skew, but from this much on Heketi refuses the tokens of other clients. */
const HARMFUL_SKEW_MS = 120_000;

export function checkHeketi(connection: Connection, settings: CommonSettings, { signal }: Call): Promise<Check[]> {
  const { kind, session, topology, insecure } = connection;
  const certificate = insecure ? "not verified, as the Secret asks" : "trusted";
  const stages = (): Record<string, string> => ({
    address: `${session.url} answers`,
    ...(session.url.startsWith("https:") && { certificate }),
    login: "accepted",
  });
  return checkConnected(session.health.probe(signal), stages, async () => [
    checkClock("Heketi", session.clock.aheadMs, HARMFUL_SKEW_MS),
    ...(await topology.clusters(signal).then((all) => checkTopology(all, kind, settings), failingAs("clusters"))),
  ]);
}

function usable(clusters: readonly Cluster[], kind: Kind, settings: CommonSettings): Cluster[] {
  const named = clusters.filter(({ id }) => settings.clusters.length === 0 || settings.clusters.includes(id));
  return named.filter((cluster) => cluster[kind.name]);
}

/** Nodes needed against nodes online, in the cluster that has the most. */
export function checkNodes(clusters: readonly Cluster[], kind: Kind, settings: CommonSettings): Check {
  const [best] = usable(clusters, kind, settings).sort((a, b) => b.online.length - a.online.length);
  const { nodes, reason } = kind.needs(settings, best?.nodes ?? 0);
  const online = best?.online.length ?? 0;
  const detail = `${nodes} ${nodes === 1 ? "node" : "nodes"} needed (${reason}); Heketi lists ${online} of ${best?.nodes ?? 0} nodes online`;
  const fix = 'Bring nodes back with "heketi-cli node enable", add some, or ask for fewer replicas.';
  return verdict("nodes", online >= nodes, detail, fix);
}

function checkTopology(clusters: readonly Cluster[], kind: Kind, settings: CommonSettings): Check[] {
  const candidates = usable(clusters, kind, settings);
  const missing = settings.clusters.filter((id) => !clusters.some((cluster) => cluster.id === id));
  if (missing.length > 0) {
    const known = clusters.map(({ id }) => id).join(", ") || "none";
    return [verdict("clusters", false, `Heketi has no cluster ${missing.join(", ")}`, `Use one of its own: ${known}.`)];
  }
  const detail = `${candidates.length} of ${clusters.length} clusters can take this class's ${kind.name} volumes`;
  const fix = `Load a topology, or allow ${kind.name} volumes with "heketi-cli cluster setflags".`;
  const found = verdict("clusters", candidates.length > 0, detail, fix);
  return found.ok ? [found, checkNodes(clusters, kind, settings), checkRoom(candidates, kind, settings)] : [found];
}

/**
 * The bytes that each of a volume's nodes has free, in the cluster with the most. A sum over nodes would count every
 * replica.
 */
export function roomIn(clusters: readonly Cluster[], kind: Kind, settings: CommonSettings): number {
  // Only replicas take space, so a block volume's further portals are not counted.
  const { nodes } = kind.needs(settings, 0);
  const rooms = usable(clusters, kind, settings).map(({ online }) => online.toSorted((a, b) => b - a)[nodes - 1] ?? 0);
  return Math.max(0, ...rooms);
}

function checkRoom(clusters: readonly Cluster[], kind: Kind, settings: CommonSettings): Check {
  const { nodes } = kind.needs(settings, 0);
  const gib = Math.floor(roomIn(clusters, kind, settings) / GIB);
  const besides = kind.name === "block" ? ", besides any room in block-hosting volumes" : "";
  const detail = `${gib} GiB free on each of ${nodes} online nodes${besides}`;
  return verdict("free space", gib > 0, detail, 'Add devices with "heketi-cli device add", or delete unused volumes.');
}
