// Takes a move from the phase that it is in to an end, and decides what a failure leads to.
import { randomUUID } from "node:crypto";
import { sleep } from "../../base/async.ts";
import { asFailure, Failure, isOutage } from "../../base/failure.ts";
import { failed, note, ok, problem, secondsSince, type Verdict } from "../../cluster/findings.ts";
import { asCallers, type ClusterView } from "../../cluster/view.ts";
import { hasStatus, KubeError } from "../../kube/errors.ts";
import { PVS } from "../../kube/resources.ts";
import { KEYS } from "../../records/keys.ts";
import { readMove, type Move } from "../../records/move.ts";
import { describeMove } from "./describe.ts";
import { copying, stopping, switching } from "./phases.ts";
import { Run, Superseded, type How } from "./run.ts";
import { hasSwitched } from "./target.ts";
import { undoing } from "./undo.ts";

const PHASES = { copying, stopping, switching, undoing };

export type Result = Verdict & { code: string };

/** Writes a new move's record, or takes an unfinished one over from whichever run had it. */
export async function takeMove(view: ClusterView, pvName: string, planned: Move, how: How): Promise<Run> {
  const run = new Run(view, pvName, planned, how);
  const runner = randomUUID();
  await despiteHiccups(how, async () => {
    const pv = await run.pv(pvName);
    const recorded = pv && readMove(pv);
    const isNew = !planned.runner && !recorded && pv?.metadata.uid === planned.pvUid;
    if (!pv || !(isNew || recorded?.id === planned.id))
      throw new Failure("InUse", `PV ${pvName} has changed meanwhile`, { fix: "Run this again." });
    const policy = pv.spec?.persistentVolumeReclaimPolicy ?? "Retain";
    run.move = { ...(recorded ?? { ...planned, policy }), runner };
    const annotations = { [KEYS.move]: JSON.stringify(run.move) };
    await run.edit(PVS, pv, { annotations, spec: { persistentVolumeReclaimPolicy: "Retain" } });
  });
  return run;
}

/** `undo` is the operator's wish to give the move up. */
export async function carryOut(run: Run, { undo = false } = {}): Promise<Result> {
  try {
    if (undo) await despiteHiccups(run.how, () => beginUndo(run));
    return await toTheEnd(run);
  } catch (error) {
    const failure = asCallers(asFailure(error));
    if (failure instanceof Superseded) return { code: "superseded", ...failed(failure) };
    const { detail, fix } = describeMove(run.pvName, run.move);
    return {
      code: "interrupted",
      ...problem(`${failure.message}; ${detail}`, `${failure.fix.replace(/\.$/, "")}. ${fix}`),
    };
  }
}

async function toTheEnd(run: Run): Promise<Result> {
  let stoppedAt: number | undefined;
  for (;;) {
    let { phase } = run.move;
    if (phase === "stopping") stoppedAt ??= performance.now();
    try {
      await despiteHiccups(run.how, async () => {
        // The reply to the write that ended a phase may have been lost.
        await run.source();
        ({ phase } = run.move);
        if (phase !== "switched") await PHASES[phase](run);
      });
    } catch (error) {
      const failure = asCallers(asFailure(error));
      // The first pass harms nobody, and may have taken hours, so it is kept unless it can never succeed.
      const canResume = phase === "copying" && (isOutage(failure) || failure.code === "Permission");
      if (failure instanceof Superseded || phase === "undoing" || canResume) throw failure;
      await despiteHiccups(run.how, () => beginUndo(run, failure));
      if (run.move.phase !== "undoing") throw failure;
      continue;
    }
    if (phase === "undoing") return undone(run);
    if (phase === "switching" || phase === "switched") return moved(run, stoppedAt);
  }
}

async function beginUndo(run: Run, cause?: Failure): Promise<void> {
  await run.source();
  if (run.move.phase === "undoing" || (await hasSwitched(run))) return;
  await run.record({ phase: "undoing", failure: cause && inOperatorsWords(run, cause) });
}

function inOperatorsWords({ move, claimKey }: Run, { code, message, fix }: Failure): Move["failure"] {
  if (move.mode !== "compare" || !message.startsWith("the volumes differ") || code !== "Conflict")
    return { message, fix };
  return {
    message: `the workload has written since the move: ${message}`,
    fix: `To move back with those writes: stowage move ${claimKey} --to ${move.to.className} --apply. To go back without them: stowage move ${claimKey} --rollback --discard-writes --apply`,
  };
}

/** Kubernetes writes to the same objects, and the API server may be away for a moment. Neither ends a move. */
async function despiteHiccups({ timeoutMs }: How, work: () => Promise<void>): Promise<void> {
  for (let end = Infinity, failedAt = -Infinity; ;) {
    try {
      return await work();
    } catch (error) {
      const isAway =
        error instanceof KubeError
          ? error.status >= 500
          : error instanceof Failure && error.outcome === "unknown" && isOutage(error);
      const isRace = hasStatus(error, 404, 409) || (error instanceof Failure && error.code === "Busy");
      if (performance.now() - failedAt > timeoutMs) end = performance.now() + timeoutMs;
      failedAt = performance.now();
      if (!(isAway || isRace) || failedAt > end) throw error;
      await sleep(isAway ? 1_000 : 50);
    }
  }
}

function moved({ move, pvName, claimKey }: Run, stoppedAt: number | undefined): Result {
  const pause = stoppedAt === undefined ? "" : `, and was out of use for ${secondsSince(stoppedAt)}`;
  const detail = `the claim is on PV ${move.target?.name} of class ${move.to.className}${pause}`;
  if (move.mode === "compare") return { code: "rolled-back", ...ok(detail) };
  const tip = `PV ${pvName} keeps the volume that it had. Once the workload is well, give that up: stowage move ${claimKey} --finish --apply`;
  return { code: move.mode === "copy" ? "moved" : "rolled-back", ...ok(detail), fix: tip };
}

function undone({ move: { failure, target, mode }, pvName }: Run): Result {
  const left =
    mode === "copy" && target && !target.madeFor ? `; PV ${target.name} is left Released, with policy Retain` : "";
  const state = `the move was undone, and PV ${pvName} has the data${left}`;
  return failure
    ? { code: "undone", ...problem(`${failure.message}; ${state}`, failure.fix) }
    : { code: "rolled-back", ...note(state) };
}
