// What the back ends hold.
import type { Backend, Machine, Volume } from "../../backends/backend.ts";
import { mapLimited } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import type { BackendRef } from "../../cluster/endpoints.ts";
import { isFailure, outcomeOf } from "../report.ts";
import type { ClusterView } from "../cluster-view.ts";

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
  silent: readonly { backendRef: BackendRef; failure: Failure }[];
}

export function requireWholeView(view: ClusterView): void {
  const { claims, pvs, classes, attachments, nodes, secrets, allowlists } = view;
  view.require(claims, pvs, classes, attachments, nodes, secrets, allowlists);
}

export function takeInventory(view: ClusterView): Promise<Inventory> {
  return gather(view, async (backendRef, backend) => {
    const volumes = await backend.list(view.call);
    let done = 0;
    return mapLimited(volumes, PARALLEL_READS, async (volume) => {
      const mayBeOurs = volume.owner ?? view.volumesWithId(volume.id).some(({ details }) => details);
      const holders = mayBeOurs ? await backend.attacher?.holders(volume.id, view.call) : undefined;
      view.caller.progress(`Reading ${view.describe(backendRef)}: ${++done} of ${volumes.length} volumes`);
      return { backendRef, backend, volume, holders };
    });
  });
}

export function lookFor(view: ClusterView, id: string): Promise<Inventory> {
  return gather(view, async (backendRef, backend) => {
    const volume = await backend.inspect(id, view.call);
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
    silent: answers.flatMap(({ backendRef, answer }) => (isFailure(answer) ? [{ backendRef, failure: answer }] : [])),
  };
}

/** A back end that did not answer may be the one that has it. */
export function notSeen(id: string, { silent: [first] }: Inventory): Failure {
  const fix = "Take the id from stowage audit --all, and check that a class of ours names its back end.";
  return first?.failure ?? new Failure("NotFound", `no back end of ours shows a volume ${id}`, { fix });
}
