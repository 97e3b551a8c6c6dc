// What a claim and its class ask of a volume, and what becomes of a volume that is something else.
import { isShared } from "../../access/modes.ts";
import type { Backend, Call, NodeLabels, Volume } from "../../backends/backend.ts";
import type { Failure } from "../../base/failure.ts";
import { backendRefOf, type BackendRef } from "../../cluster/endpoints.ts";
import { placeRule } from "../../cluster/placement.ts";
import { identify, isUsed, usersOf } from "../../cluster/users.ts";
import type { AttemptStore } from "../../lifecycle/attempt.ts";
import { discard, type Request } from "../../lifecycle/fit.ts";
import type { LifecycleCall } from "../../lifecycle/locks.ts";
import type { Claim } from "../../records/claim.ts";
import type { Node } from "../../records/node.ts";
import type { StorageClass } from "../../records/storage-class.ts";
import type { Context } from "../controller.ts";
import { staleRun } from "../events.ts";
import { Zones } from "../zones/controller.ts";
import type { ClaimStep } from "./decide.ts";

/** The class as it was when the create began, or else as it is now. `config` is absent if it would make no volume. */
export type Asked = { storageClass?: StorageClass } & Partial<Pick<Extract<ClaimStep, { do: "create" }>, "config">>;

export function requestOf(
  { cluster, shared }: Context,
  claim: Claim,
  { backendRef, backend: { topology } }: { backendRef: BackendRef; backend: Backend },
  { storageClass, config }: Asked,
  call: Call,
): Request {
  // A class that has been recreated for another back end says nothing of a volume on this one.
  const isHere = config && cluster.serversOf(config).some((one) => backendRefOf(one).endpoint === backendRef.endpoint);
  const settings = isHere ? config.settings : undefined;
  const terms = { isShared: isShared(claim.request?.accessModes ?? []), namespace: claim.namespace, claim: claim.name };
  const qualities = settings ? { settings, ...terms } : undefined;
  if (!topology || !storageClass) return { qualities };
  const checkPlace = placeRule(storageClass, {
    nodes: () => cluster.nodes.values(),
    labelsOf: (node: Node): Promise<NodeLabels | undefined> => shared(Zones).labelsOf(node, backendRef, topology, call),
    isPlaceOpen: !claim.request?.dataSource && settings !== undefined && topology.followsNode(settings),
    adviceOnOtherNodes: topology.adviceOnOtherNodes,
  });
  return { qualities, checkPlace };
}

/**
 * Resolves with what to tell the user of a volume that gets no PV. `attempts` are those of the run that has just made
 * it. A volume that a search has found may hold data, so it is kept, and the claim's intent keeps it from leaking.
 */
export async function reject(
  { cluster, report, leader }: Context,
  { backend, volume, misfit }: { backend: Backend; volume: Volume; misfit: Failure },
  call: LifecycleCall,
  attempts?: AttemptStore,
): Promise<Failure> {
  if (!attempts) {
    return misfit.with({
      fix: "The volume is kept, and the claim binds to it if you recreate the class so that the volume fits. Deleting the claim deletes the volume too.",
    });
  }
  const prove = async (): Promise<void> => {
    if (isUsed(usersOf(cluster, identify(volume)))) throw staleRun();
  };
  const removal = { ...call, guard: leader.assertHeld, prove };
  const failure = await report.step("delete", `remove volume ${volume.id}, which is not what was asked for`, () =>
    discard(backend, volume, misfit, removal),
  );
  attempts.learn("known");
  return failure;
}
