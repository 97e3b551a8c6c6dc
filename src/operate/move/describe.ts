// A move in words, for `move`, `explain` and `audit`.
import { GIB, MIB } from "../../base/quantity.ts";
import { note, problem, type Entry, type Verdict } from "../../cluster/findings.ts";
import type { Progress } from "../../copy/orders.ts";
import { keyOf } from "../../kube/objects.ts";
import type { Move } from "../../records/move.ts";
import type { PV } from "../../records/pv.ts";

export function roughly(bytes: number): string {
  return bytes >= GIB ? `${(bytes / GIB).toFixed(1)} GiB` : `${Math.ceil(bytes / MIB)} MiB`;
}

export function describeProgress({ doing, bytes, bytesPerSecond, secondsLeft }: Progress): string {
  const left =
    secondsLeft && (secondsLeft > 120 ? `${Math.round(secondsLeft / 60)} min` : `${Math.ceil(secondsLeft)} s`);
  const done = bytes ? `: ${roughly(bytes)} at ${roughly(bytesPerSecond ?? 0)}/s` : "";
  return `${doing}${done}${left ? `, about ${left} left` : ""}`;
}

export function describeMove(pvName: string, { claim, phase, mode, to, target }: Move): Verdict {
  const key = keyOf(claim);
  const resume = `If no stowage move is running, run stowage move ${key} --apply`;
  const choices = mode === "copy" ? `${resume}, or to give up, stowage move ${key} --rollback --apply` : resume;
  const goal = `claim ${key} is being moved to class ${to.className}`;
  switch (phase) {
    case "copying":
      return note(`${goal}, and is copied while its workload runs`, choices);
    case "stopping":
    case "switching":
      return problem(`${goal}, and no pod can use it until that is done`, choices);
    case "undoing":
      return problem(`the move of claim ${key} is being undone`, resume);
    case "switched":
      return note(
        `claim ${key} has moved to PV ${target?.name}, and PV ${pvName} keeps its old volume`,
        `To give the old volume up: stowage move ${key} --finish --apply`,
      );
  }
}

export function moveEntries(pvs: Iterable<PV>): Entry[] {
  return [...new Set(pvs)].flatMap(({ name, move }) => {
    if (!move) return [];
    const facts = { claim: keyOf(move.claim), pv: name, newPV: move.target?.name, phase: move.phase };
    return { group: "Moves", subject: facts.claim, code: "move", ...describeMove(name, move), facts };
  });
}
