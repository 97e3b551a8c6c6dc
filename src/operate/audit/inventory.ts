// What the back ends hold.
import type { Backend, Machine, Volume } from "../../backends/backend.ts";
import { mapLimited } from "../../base/async.ts";
import { asFailure, Failure, isOutage } from "../../base/failure.ts";
import type { BackendRef } from "../../cluster/endpoints.ts";
import { referencesTo } from "../../records/references.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { isFailure, outcomeOf } from "../../cluster/findings.ts";
import { listHolders } from "./holders.ts";

export const PARALLEL_READS = 8;

export interface FoundVolume {
  backendRef: BackendRef;
  backend: Backend;
  volume: Volume;
  /** Looked up only for disks that may be ours. */
  holders?: readonly Machine[];
}

export interface Inventory {
  /** By volume id. Several endpoints can lead to one server, and the first to show a volume keeps it. */
  volumes: ReadonlyMap<string, FoundVolume>;
  /** The same volumes, by each of their references. */
  shownAs: ReadonlyMap<string, Volume>;
  silent: readonly { backendRef: BackendRef; failure: Failure }[];
  /** Volumes that a back end lists but cannot describe. */
  unreadable: readonly { backendRef: BackendRef; id: string; failure: Failure }[];
}

export function requireWholeView(view: ClusterView): void {
  const { claims, pvs, classes, attachments, nodes, secrets, allowlists } = view;
  view.require(claims, pvs, classes, attachments, nodes, secrets, allowlists);
  view.requireOwnerTag();
}

export async function takeInventory(view: ClusterView): Promise<Inventory> {
  const unreadable = new Map<string, Inventory["unreadable"][number]>();
  const inventory = await gather(view, async (backendRef, backend) => {
    const count = (begun: number, total: number, what = "volumes"): void =>
      view.caller.progress(`Reading ${view.describe(backendRef)}: ${begun} of ${total} ${what}`);
    const listing = await backend.volumes.list({ ...view.call, count });
    const noteUnreadable = (id: string, failure: Failure): undefined =>
      void unreadable.set(id, { backendRef, id, failure });
    for (const { id, failure } of listing.unreadable) noteUnreadable(id, failure);
    await mapLimited(unlistedIds(view, backendRef, listing.items), PARALLEL_READS, async (id) => {
      const volume = await backend.volumes.get(id, view.call).catch(asFailure);
      if (isFailure(volume) && isOutage(volume)) throw volume;
      if (isFailure(volume)) noteUnreadable(id, volume);
      else if (volume) listing.items.push(volume);
    });
    let done = 0;
    const holdersOf = await listHolders(view, backend);
    return mapLimited(listing.items, PARALLEL_READS, async (volume) => {
      const mayBeOurs = volume.owner ?? view.pvsReferringTo(referencesTo(volume)).some(({ details }) => details);
      const holders = mayBeOurs ? await holdersOf(volume).catch(asFailure) : undefined;
      if (isFailure(holders) && isOutage(holders)) throw holders;
      count(++done, listing.items.length, "volumes' holders");
      return {
        backendRef,
        backend,
        volume,
        holders: isFailure(holders) ? noteUnreadable(volume.id, holders) : holders,
      };
    });
  });
  return { ...inventory, unreadable: [...unreadable.values()] };
}

/** A back end may be unable to list what a replaced driver made, such as a plain file, and still find it when asked. */
function unlistedIds(view: ClusterView, { backend }: BackendRef, listed: readonly Volume[]): Set<string> {
  const shown = new Set(listed.flatMap(referencesTo));
  const theirs = [...view.pvs.values()].filter(
    ({ details }) => (details?.record ?? details?.legacy)?.backend === backend,
  );
  return new Set(theirs.flatMap(({ volumeId }) => (volumeId && !shown.has(volumeId) ? volumeId : [])));
}

export function lookFor(view: ClusterView, id: string): Promise<Inventory> {
  return gather(view, async (backendRef, backend) => {
    // An id that one back end could not have issued must not make it look out of order.
    const isItsOwn = view.backendTypeNamed(backendRef.backend)?.parseId(id) !== undefined;
    const volume = isItsOwn ? await backend.volumes.get(id, view.call) : undefined;
    return volume ? [{ backendRef, backend, volume }] : [];
  });
}

async function gather(
  view: ClusterView,
  look: (backendRef: BackendRef, backend: Backend) => Promise<FoundVolume[]>,
): Promise<Inventory> {
  const ask = async (backendRef: BackendRef): Promise<{ backendRef: BackendRef; answer: FoundVolume[] | Failure }> => {
    view.caller.progress(`Reading ${view.describe(backendRef)}`);
    return { backendRef, answer: await outcomeOf(view.open(backendRef).then((backend) => look(backendRef, backend))) };
  };
  const answers = await Promise.all(view.backendRefs.map(ask));
  const volumes = new Map<string, FoundVolume>();
  for (const found of answers.flatMap(({ answer }) => (isFailure(answer) ? [] : answer))) {
    if (!volumes.has(found.volume.id)) volumes.set(found.volume.id, found);
  }
  return {
    volumes,
    shownAs: new Map([...volumes.values()].flatMap(({ volume }) => referencesTo(volume).map((one) => [one, volume]))),
    unreadable: [],
    silent: answers.flatMap(({ backendRef, answer }) => (isFailure(answer) ? [{ backendRef, failure: answer }] : [])),
  };
}

/** A back end that did not answer may be the one that has it. */
export function notSeen(id: string, { silent: [first] }: Inventory): Failure {
  const fix = "Take the id from stowage audit --all, and check that one of Stowage's classes names its back end.";
  return first?.failure ?? new Failure("NotFound", `none of Stowage's back ends shows a volume ${id}`, { fix });
}
