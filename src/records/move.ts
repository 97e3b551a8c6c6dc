// A move's state. It is an annotation on the PV that the data leaves, which no tenant can edit.
import * as z from "zod/mini";
import { parseJson } from "../base/json.ts";
import type { Wire } from "../kube/objects.ts";
import { FORMAT, KEYS } from "./keys.ts";

const Texts = z.optional(z.record(z.string(), z.string()));

const Request = z.object({ className: z.string(), size: z.string(), accessModes: z.array(z.string()) });

const SavedClaim = z.object({
  metadata: z.object({
    labels: Texts,
    annotations: Texts,
    ownerReferences: z.optional(z.array(z.looseObject({}))),
  }),
  spec: z.looseObject({}),
});

/** `replicas` is the most that it can have while none of its pods has the claim. */
const Workload = z.object({ kind: z.enum(["Deployment", "StatefulSet"]), name: z.string(), replicas: z.int() });

const Move = z.object({
  format: z.literal(FORMAT),
  /** The names of the move's own objects hold this. */
  id: z.string(),
  /** A backup's copy of the PV has the annotation too, and another uid. */
  pvUid: z.string(),
  /** The run of the command that is carrying it out. A later run takes over, and the earlier one stops. */
  runner: z.string(),
  /**
   * - `copying`: the first pass, while the workload runs
   * - `stopping`: the workload is stopped for the last pass and the check
   * - `switching`: the claim is being made again on the target
   * - `switched`: only `--finish` or `--rollback` is left
   * - `undoing`: the claim stays on this PV, or returns to it
   */
  phase: z.enum(["copying", "stopping", "switching", "switched", "undoing"]),
  /** The last two go back to the PV of an earlier move: if it still holds the same data, or whatever it holds. */
  mode: z.enum(["copy", "compare", "discard"]),
  claim: z.object({ namespace: z.string(), name: z.string(), uid: z.string() }),
  /** The reclaim policy of this PV, which has Retain meanwhile. */
  policy: z.string(),
  /** What the claim asks for, before and after. */
  from: Request,
  to: Request,
  image: z.string(),
  /** The node for the pod that writes the target, if the operator has named one. */
  node: z.optional(z.string()),
  /** The selector that chose the claim, by which a repeated command finds the move while the claim is gone. */
  selector: z.optional(z.string()),
  /** `madeFor` is the uid of the move's own claim, if the volume was provisioned for it and so holds nothing else. */
  target: z.optional(z.object({ name: z.string(), policy: z.string(), madeFor: z.optional(z.string()) })),
  /** A target that existed before has been found empty, and now holds the copy. */
  isTargetWritten: z.optional(z.boolean()),
  workloads: z.array(Workload),
  /** Present from just before the claim is deleted. */
  saved: z.optional(SavedClaim),
  /** Why it is being undone, unless the operator has asked for that. */
  failure: z.optional(z.object({ message: z.string(), fix: z.string() })),
});

export type Move = z.infer<typeof Move>;
export type MoveRequest = z.infer<typeof Request>;
export type SavedClaim = z.infer<typeof SavedClaim>;
export type Workload = z.infer<typeof Workload>;

export function readMove({ metadata }: Wire): Move | undefined {
  const move = parseJson(Move, metadata.annotations?.[KEYS.move]);
  return move?.pvUid === metadata.uid ? move : undefined;
}

/** On a workload: its own number of replicas, and by PV, the number to which each move holds it. */
const Holds = z.object({ format: z.literal(FORMAT), replicas: z.int(), byPV: z.record(z.string(), z.int()) });

export type Holds = z.infer<typeof Holds>;

export function readHolds({ metadata }: Wire): Holds | undefined {
  return parseJson(Holds, metadata.annotations?.[KEYS.replicas]);
}
