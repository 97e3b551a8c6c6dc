// What must stop a PV from being swapped, in either direction.
import type { V1Pod } from "@kubernetes/client-node";
import { UNINTERRUPTED } from "../base/async.ts";
import { Failure } from "../base/failure.ts";
import { excerpt } from "../base/text.ts";
import { usersOf } from "./users.ts";
import { keyOf } from "../kube/objects.ts";
import { PODS } from "../kube/resources.ts";
import { claimsInUse } from "../records/claim.ts";
import { foreignFinalizers, type MigratingPV } from "../records/migration.ts";
import { listAll, type ClusterView } from "./view.ts";

const refusal = (cause: string, fix: string): Failure => new Failure("InUse", cause, { fix });

/** `resuming` says that the PV's deletion, if it has begun, is a migration's own. */
export function requireMovable(volume: MigratingPV, resuming: boolean): void {
  const { name, deleting, phase, policy, details } = volume;
  if (deleting && !resuming) throw refusal("the PV is being deleted", "Let that finish.");
  if (policy !== "Retain" && ["Released", "Failed"].includes(phase)) {
    const retain = `kubectl patch pv ${name} -p '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}'`;
    throw refusal(
      `the PV is ${phase} with policy ${policy}, so whoever took it over would destroy its volume`,
      `Set its policy to Retain, and run this again. If you set the policy back to Delete afterwards, the volume is destroyed. To set Retain: ${retain}`,
    );
  }
  if (details?.expansion) throw refusal("the volume is being expanded", "Let that finish.");
  const [finalizer] = foreignFinalizers(volume);
  if (finalizer) throw refusal(`finalizer ${finalizer} holds the PV`, "Have its owner release the PV, or remove it.");
}

/** Adds pods, which only a migration may list, to the users of a volume. Each namespace is listed once. */
export class Workloads {
  readonly #view: ClusterView;
  readonly #pods = new Map<string, Promise<{ name: string; claims: string[] }[]>>();

  constructor(view: ClusterView) {
    this.#view = view;
  }

  async requireNone({ name, claim, references }: MigratingPV): Promise<void> {
    // Rebinding would have the claim report the PV's size, which its file system does not have yet.
    if (claim && this.#view.claims.get(keyOf(claim))?.resizing?.type === "FileSystemResizePending") {
      throw refusal(`claim ${keyOf(claim)} is waiting for its file system to grow`, "Let that finish.");
    }
    const pods = claim ? (await this.#podsIn(claim.namespace)).filter(({ claims }) => claims.includes(claim.name)) : [];
    if (claim && pods.length > 0) {
      throw refusal(
        `claim ${keyOf(claim)} is used by pod ${excerpt(pods.map((pod) => pod.name).join(", "), 200)}`,
        "Scale the workload down to zero, and run this again.",
      );
    }
    // A move's record is on its PV, and holds only for that PV's uid.
    const move = this.#view.movesOf(name).find((pv) => pv.name === name || pv.move?.phase !== "switched")?.move;
    if (move) {
      const key = keyOf(move.claim);
      throw refusal(
        `the move of claim ${key} still needs the PV`,
        `Run stowage move ${key}, which says what is left to do.`,
      );
    }
    const { attachments, nodes } = usersOf(this.#view, { references: [name, ...references] });
    const node = attachments[0]?.nodeName ?? nodes[0]?.name;
    if (node) {
      throw refusal(
        `the volume is still attached to node ${node}`,
        "Wait until it is detached, which needs its present driver to be running, and run this again.",
      );
    }
  }

  #podsIn(namespace: string): Promise<{ name: string; claims: string[] }[]> {
    const list = async (): Promise<{ name: string; claims: string[] }[]> =>
      (await listAll<V1Pod>(this.#view.client, { resource: PODS, namespace })).map((pod) => ({
        name: pod.metadata.name,
        claims: claimsInUse(pod),
      }));
    const pods = this.#pods.get(namespace) ?? list();
    this.#pods.set(namespace, pods);
    return pods;
  }
}

export async function requireUnusedNow(view: ClusterView, volume: MigratingPV): Promise<void> {
  await view.attachments.load(UNINTERRUPTED);
  await new Workloads(view).requireNone(volume);
}
