// Choosing the datastore for a new disk.
import { Failure } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import type { Call, VolumeSpec } from "../backend.ts";
import { badParameter } from "../shared/parameters.ts";
import { isThin, type Settings } from "./class-parameters.ts";
import { datastoreFor } from "./connection.ts";
import { checkRoom, namesOf, requireRoom, type Datastore } from "./datastores.ts";
import type { Inventory } from "./inventory.ts";
import { reachOf } from "./topology.ts";

export interface Placement {
  datastore: Datastore;
  policyId?: string;
}

type Wanted = Pick<VolumeSpec<Settings>, "settings" | "nodes" | "checkPlace">;

export async function place(inventory: Inventory, wanted: Wanted & { bytes: number }, call: Call): Promise<Placement> {
  const { settings, bytes } = wanted;
  const { candidates, policyId } = await candidatesFor(inventory, wanted, call);
  const objection = (datastore: Datastore): Failure | undefined => checkRoom(datastore, bytes, isThin(settings));
  // A datastore that only one host mounts comes last, even if all the nodes are on that host today.
  const ranked = candidates.toSorted(
    (a, b) => Number(b.hosts.size > 1) - Number(a.hosts.size > 1) || b.freeBytes - a.freeBytes,
  );
  const datastore = ranked.find((one) => !objection(one));
  if (datastore) return { datastore, policyId };
  throw ranked[0] ? objection(ranked[0]) : noneShared(settings.policy);
}

/** Why a class's disk may not be on this datastore, if it may not. The Secret's default datastore rules out none. */
export async function objectionTo(
  inventory: Inventory,
  datastore: Datastore,
  request: Wanted,
  call: Call,
): Promise<string | undefined> {
  const { datastores, policies } = inventory;
  const { settings } = request;
  // A datastore that is out of service satisfies no policy for the time being, which is no conflict with the class.
  if (!datastore.isAccessible) requireRoom(datastore, 0, true);
  const all = await datastores.all(call);
  const wanted = named(all, settings.datastore, settings.url);
  if (!wanted.some(({ url }) => url === datastore.url)) return `the class names datastore ${namesOf(wanted)}`;
  const policy = settings.policy === undefined ? undefined : await policies.named(settings.policy, all, call);
  if (policy && !policy.datastores.has(datastore.ref.id)) {
    const suitable = all.filter(({ ref }) => policy.datastores.has(ref.id));
    return `storage policy "${settings.policy}" suits ${namesOf(suitable)} instead`;
  }
  return (await checkTopology(inventory, datastore, request, call))?.message;
}

async function checkTopology(
  { tags }: Inventory,
  datastore: Datastore,
  { checkPlace }: Wanted,
  call: Call,
): Promise<Failure | undefined> {
  return checkPlace?.(`a disk on datastore ${datastore.name}`, reachOf(datastore, await tags.labelsOfHosts(call)));
}

/** Those of the datastores that the class's allowed topologies permit. It throws if they permit none of them. */
async function permitted(
  inventory: Inventory,
  datastores: Datastore[],
  request: Wanted,
  call: Call,
): Promise<Datastore[]> {
  const objections = await Promise.all(datastores.map((one) => checkTopology(inventory, one, request, call)));
  const left = datastores.filter((_, index) => !objections[index]);
  if (left.length === 0 && objections[0]) throw objections[0];
  return left;
}

/** A disk is on one datastore, so this is the most that any has, among those that one of the nodes reaches. */
export async function freeBytesFor(inventory: Inventory, wanted: Wanted, call: Call): Promise<number> {
  const { candidates, hosts } = await candidatesFor(inventory, wanted, call);
  const reached = await hosts();
  const usable = candidates.filter(
    (one) => !checkRoom(one, 0, true) && (reached.size === 0 || [...reached].some((host) => one.hosts.has(host))),
  );
  return Math.max(0, ...usable.map(({ freeBytes }) => freeBytes));
}

async function candidatesFor(
  inventory: Inventory,
  request: Wanted,
  call: Call,
): Promise<{ candidates: Datastore[]; policyId?: string; hosts(): Promise<Set<string>> }> {
  const { vcenter, datastores, policies, disks, vms } = inventory;
  const { settings, nodes } = request;
  const { policy: policyName } = settings;
  const hosts = (): Promise<Set<string>> => vms.hostsOf(nodes?.() ?? [], call);
  const { name, url } = datastoreFor(vcenter.connection, settings);
  const all = await datastores.all(call);
  let candidates = named(all, name, url);

  const policy = policyName === undefined ? undefined : await policies.named(policyName, all, call);
  if (policy) {
    const suitable = all.filter(({ ref }) => policy.datastores.has(ref.id));
    candidates = candidates.filter((datastore) => suitable.includes(datastore));
    if (candidates.length === 0) {
      const which = (name ?? url) ? `datastore ${name ?? url} does not satisfy` : "no datastore satisfies";
      throw badParameter(
        `${which} storage policy "${policyName}"`,
        `Change the policy, or the class. It suits ${namesOf(suitable)}.`,
      );
    }
  }

  const isNamed = Boolean(name ?? url);
  if (!isNamed) {
    // A user often sees datastores that it may not use, and only listing their disks shows which those are.
    const { unlisted } = await disks.catalog(call);
    const forbidden = new Set(unlisted.filter(({ isAccessible }) => isAccessible).map((datastore) => datastore.url));
    candidates = candidates.filter((datastore) => !forbidden.has(datastore.url));
  }
  candidates = await permitted(inventory, candidates, request, call);
  if (!isNamed || candidates.length > 1) {
    const wanted = await hosts();
    const common = sharedBy(wanted, candidates);
    // Zones seldom share a datastore, so one zone's is enough. The PV's affinity then keeps its pods in that zone.
    const inOneZone = candidates.filter((one) => one.hosts.size > 1 && [...wanted].some((host) => one.hosts.has(host)));
    candidates = common.length === 0 && vcenter.connection.zoneCategories.length > 0 ? inOneZone : common;
  }
  if (!isNamed) candidates = await preferred(inventory, candidates, hosts, call);
  if (isNamed && candidates.length > 1) {
    throw badParameter(
      `several datacenters have a datastore ${name}`,
      "Set datastoreurl instead, or datacenters in csi-vsphere.conf.",
    );
  }
  return { candidates, policyId: policy?.id, hosts };
}

/** Those that a tag prefers for the zone of one of the hosts, if there are any. Otherwise all of them. */
async function preferred(
  { tags }: Inventory,
  datastores: Datastore[],
  hosts: () => Promise<Set<string>>,
  call: Call,
): Promise<Datastore[]> {
  const preferences = await tags.preferredDatastores(call);
  if (preferences.size === 0) return datastores;
  const [wanted, labels] = await Promise.all([hosts(), tags.labelsOfHosts(call)]);
  const zones = [...wanted].flatMap((host) => Object.values(labels.get(host) ?? {}));
  const chosen = datastores.filter(({ ref }) => preferences.get(ref.id)?.some((zone) => zones.includes(zone)));
  return chosen.length > 0 ? chosen : datastores;
}

export function isNamedBy(datastore: Datastore, name: string | undefined, url: string | undefined): boolean {
  const bare = (text: string): string => text.replace(/\/+$/, "").toLowerCase();
  return (!name || datastore.name === name) && (!url || bare(datastore.url) === bare(url));
}

function named(all: Datastore[], name: string | undefined, url: string | undefined): Datastore[] {
  const matches = all.filter((one) => isNamedBy(one, name, url));
  if (matches.length > 0 || !(name ?? url)) return matches;
  const wanted = [name && `"${excerpt(name, 80)}"`, url && `with the URL ${excerpt(url, 120)}`]
    .filter(Boolean)
    .join(" ");
  throw badParameter(`vCenter shows this user no datastore ${wanted}`, `Name one that it shows: ${namesOf(all)}.`);
}

/** The datastores that all these hosts mount. With no hosts, as under Nomad, those that the most hosts mount. */
function sharedBy(hosts: ReadonlySet<string>, datastores: readonly Datastore[]): Datastore[] {
  if (hosts.size > 0) return datastores.filter((datastore) => [...hosts].every((host) => datastore.hosts.has(host)));
  const most = Math.max(...datastores.map((datastore) => datastore.hosts.size));
  return datastores.filter((datastore) => datastore.hosts.size === most);
}

function noneShared(policyName: string | undefined): Failure {
  const suiting = policyName ? `, that satisfies storage policy "${policyName}"` : "";
  return new Failure(
    "Refused",
    `there is no datastore that this user may use${suiting}, and that every node's host has`,
    {
      fix: "Mount one on all those hosts and grant the user Datastore.FileManagement on it, or name one in the class with datastoreurl.",
    },
  );
}
