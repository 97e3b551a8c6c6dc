// `stowage move`: what the command means for each claim, given the moves that the claim has had.
import { randomBytes } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { mapLimited } from "../../base/async.ts";
import { Failure, invalid } from "../../base/failure.ts";
import { parseQuantity } from "../../base/quantity.ts";
import { failed, isFailure, note, ok, outcomeOf, type Entry, type Finding } from "../../cluster/findings.ts";
import { asCallers, type ClusterView } from "../../cluster/view.ts";
import { keyOf } from "../../kube/objects.ts";
import { CLAIMS, PVS } from "../../kube/resources.ts";
import { FORMAT, KEYS } from "../../records/keys.ts";
import type { Move, MoveRequest } from "../../records/move.ts";
import type { PV } from "../../records/pv.ts";
import { classNameOf } from "../../records/storage-class.ts";
import { imageOf, ownPods } from "../own-pods.ts";
import { unknownName } from "../unknown-name.ts";
import { carryOut, takeMove, type Result } from "./carry-out.ts";
import { describeMove } from "./describe.ts";
import { planMove } from "./plan.ts";
import type { How, RawClaim, RawPV } from "./run.ts";
import { selectClaims, type Selection } from "./select.ts";

export interface Command extends How {
  selection: Selection;
  action: "move" | "rollback" | "discard" | "finish";
  /** With no class, `move` only resumes. */
  to: Partial<MoveRequest>;
  node?: string;
  image?: string;
  parallel: number;
  apply: boolean;
}

type MovedPV = PV & { move: Move };

const PLANNED = { code: "planned", ...note("nothing has been changed", "Add --apply to carry it out.") };
const result = (outcome: Result): Finding => ({ subject: "result", ...outcome });

export async function moveClaims(view: ClusterView, command: Command): Promise<Entry[]> {
  view.require(view.claims, view.pvs, view.classes, view.attachments, view.nodes);
  requireKnown("StorageClass", command.to.className, view.classes);
  requireKnown("Node", command.node, view.nodes);
  const keys = await selectClaims(view, command.selection);
  if (keys.length === 0) return [{ group: "Moves", subject: "claims", code: "none", ...note("no claim matches") }];
  // A workload that an earlier run has left stopped does not wait behind hours of copying.
  const isUrgent = (key: string): number => Number(view.movesOf(key).some(({ move }) => move?.phase !== "switched"));
  const inOrder = keys.toSorted((one, other) => isUrgent(other) - isUrgent(one));
  const groups = await mapLimited(inOrder, command.apply ? command.parallel : 8, async (key) => {
    const outcome = await outcomeOf(handleClaim(view, key, command));
    const findings = isFailure(outcome) ? [result({ code: "refused", ...failed(asCallers(outcome)) })] : outcome;
    return findings.map((finding) => ({ group: `Claim ${key}`, ...finding, facts: { claim: key } }));
  });
  return groups.flat();
}

function requireKnown(kind: string, name: string | undefined, all: ClusterView["classes" | "nodes"]): void {
  if (name !== undefined && !all.get(name)) throw unknownName(kind, name, all.values());
}

async function handleClaim(view: ClusterView, key: string, command: Command): Promise<Finding[]> {
  const { action, to, interrupt } = command;
  const moves = view.movesOf(key).filter((pv): pv is MovedPV => pv.move !== undefined);
  const unfinished = moves.find(({ move }) => move.phase !== "switched");
  const toPresentPV = moves.filter(({ move }) => move.target?.name === view.claims.get(key)?.volumeName);
  // A claim that has gone back must not go back further when the command is repeated.
  const latest = toPresentPV.find(({ move }) => move.mode === "discard") ?? toPresentPV[0];
  const nothing = (why: string): Finding[] => [result({ code: "none", ...note(why) })];
  if (interrupt.aborted) throw new Failure("Timeout", "the command was interrupted", { fix: "Run it again." });
  if (unfinished) return resume(view, unfinished, command);
  if (action === "finish")
    return moves.length > 0
      ? Promise.all(moves.map((pv) => finish(view, pv, command)))
      : nothing("it has no old volume");
  if (action !== "move") {
    const isBack = latest?.move.mode === "discard";
    return latest && !isBack ? begin(view, key, command, latest) : nothing("it has no move to roll back");
  }
  const isDone =
    latest && latest.move.node === command.node && isDeepStrictEqual(latest.move.to, { ...latest.move.to, ...to });
  if (latest && (isDone || !to.className))
    return [result({ code: "moved", ...describeMove(latest.name, latest.move) })];
  return to.className ? begin(view, key, command) : nothing("it is not being moved; name a class with --to");
}

async function resume(view: ClusterView, { name, move }: MovedPV, command: Command): Promise<Finding[]> {
  const { action, to, apply } = command;
  const state = describeMove(name, move);
  const isOtherGoal = to.className !== undefined && !isDeepStrictEqual(move.to, { ...move.to, ...to });
  if (action === "finish" || (isOtherGoal && move.phase !== "undoing"))
    throw new Failure("InUse", state.detail, { fix: state.fix ?? "" });
  if (!apply) return [{ subject: "state", code: "move", ...state }];
  // The command that began a way back is also the one that resumes it.
  const undo = action !== "move" && move.mode === "copy";
  const outcome = await carryOut(await takeMove(view, name, move, command), { undo });
  const isOnlyHalf = undo ? outcome.code === "moved" : to.className && outcome.code === "rolled-back";
  if (!isOnlyHalf) return [result(outcome)];
  await Promise.all([view.pvs.load(command.interrupt), view.claims.load(command.interrupt)]);
  return handleClaim(view, keyOf(move.claim), command);
}

/** With `earlier`, it is the way back to that PV. */
async function begin(view: ClusterView, key: string, command: Command, earlier?: MovedPV): Promise<Finding[]> {
  const [namespace = "", name = ""] = key.split("/");
  const claim = await view.client.get<RawClaim>({ resource: CLAIMS, namespace, name });
  const isBound = claim?.status?.phase === "Bound" && !claim.metadata.deletionTimestamp;
  const pv = isBound ? await view.client.get<RawPV>({ resource: PVS, name: claim.spec?.volumeName }) : undefined;
  if (!claim || pv?.spec?.claimRef?.uid !== claim.metadata.uid || KEYS.move in (claim.metadata.labels ?? {}))
    throw new Failure("InUse", "only a workload's Bound claim can be moved", { fix: `See stowage explain ${key}` });

  const size = claim.spec?.resources?.requests?.storage ?? "";
  const from = { className: classNameOf(claim) ?? "", size, accessModes: claim.spec?.accessModes ?? [] };
  // The data may fill a volume that is larger than the claim has asked for.
  const capacity = pv.spec.capacity?.storage ?? size;
  const usual = { ...from, size: (parseQuantity(capacity) ?? 0) > (parseQuantity(size) ?? 0) ? capacity : size };
  const to = earlier?.move.from ?? { ...usual, ...command.to };
  if (!earlier && !command.node && [usual, from].some((same) => isDeepStrictEqual(to, same)))
    return [result({ code: "none", ...ok(`it is in class ${to.className} already`) })];

  const move: Move = {
    format: FORMAT,
    id: randomBytes(4).toString("hex"),
    pvUid: pv.metadata.uid,
    runner: "",
    phase: "copying",
    mode: !earlier ? "copy" : command.action === "discard" ? "discard" : "compare",
    claim: { namespace, name, uid: claim.metadata.uid },
    policy: pv.spec.persistentVolumeReclaimPolicy ?? "Retain",
    from,
    to,
    image: command.image ?? earlier?.move.image ?? (await ownImage(view)),
    node: command.node,
    selector: command.selection.selector,
    target: earlier && { name: earlier.name, policy: earlier.move.policy },
    workloads: [],
  };
  const plan = await planMove({ view, move, claim, pv });
  if (plan.some(({ status }) => status === "problem")) return plan;
  if (!command.apply) return [...plan, result(PLANNED)];
  return [...plan, result(await carryOut(await takeMove(view, pv.metadata.name, move, command)))];
}

/** Stowage's own image is the one that this cluster is known to be able to pull. */
async function ownImage(view: ClusterView): Promise<string> {
  const [own] = (await ownPods(view, "controller")) ?? [];
  const image = own && imageOf(own);
  if (image) return image;
  throw invalid("Stowage runs in no pod whose image the move could use", "Name Stowage's image with --image.");
}

async function finish(view: ClusterView, pv: MovedPV, { apply }: Command): Promise<Finding> {
  const { policy, claim } = pv.move;
  const fate =
    policy === "Retain"
      ? "keeps its volume until you remove both"
      : "goes with its volume, as after a delete of its claim";
  const detail = `PV ${pv.name} has policy ${policy} again, and ${fate}`;
  const key = keyOf(claim);
  if (view.claims.get(key)?.phase !== "Bound" && policy !== "Retain") {
    throw new Failure("InUse", `claim ${key} is not Bound, so PV ${pv.name} may hold the only copy of its data`, {
      fix: `To destroy that all the same: kubectl patch pv ${pv.name} -p '{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}'`,
    });
  }
  if (!apply) return result({ code: "planned", ...note(`with --apply, ${detail}`) });
  await view.pvs.edit(pv, { annotations: { [KEYS.move]: null }, spec: { persistentVolumeReclaimPolicy: policy } }, {});
  return result({ code: "finished", ...ok(detail) });
}
