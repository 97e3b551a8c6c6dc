import { failed, isFailure, next, note, ok, outcomeOf, type Finding } from "../../cluster/findings.ts";
import { checkForceDetach, identifyDisk } from "../../cluster/holders.ts";
import { describeKept } from "../../cluster/keeping.ts";
import { obstaclesAt, reach } from "../../cluster/probe.ts";
import type { ClusterView } from "../../cluster/view.ts";
import type { PV, VolumeRecord } from "../../records/pv.ts";
import { decideVolume } from "./decide.ts";

export async function volumeSteps(view: ClusterView, volume: PV): Promise<Finding[]> {
  const step = decideVolume(view, volume);
  const due = (what: string): Finding => next(step.do, note(what));
  switch (step.do) {
    case "nothing":
      return [next(step.do, ok(`Stowage has nothing to do: ${step.why}`), false)];
    case "refuse":
      return [next(step.do, failed(step.failure), false)];
    case "adopt": {
      const found = await outcomeOf(view.backends.locate(step.legacy, volume.details?.className, view.task));
      const obstacles = isFailure(found) ? [{ subject: "back end", code: "back-end", ...failed(found) }] : [];
      return [
        due(`Stowage adopts it from the old provisioner, and records where volume ${step.legacy.id} is`),
        ...obstacles,
      ];
    }
    case "protect":
      return [due("Stowage adds its finalizer")];
    case "make-read-only":
      return [due("Stowage adds the mount options that make it read-only on every node")];
    case "rebuild-secret":
      return [due("Stowage rebuilds its missing CHAP Secret"), ...(await obstaclesAt(view, step.record))];
    case "keep":
      return [due(`Stowage keeps the volume for ${step.seconds} s, and records when that ends`)];
    case "kept": {
      const { what, how } = describeKept(volume, step.until);
      return [next(step.do, note(what, how), false)];
    }
    case "delete":
      return [
        due(`Stowage deletes volume ${step.record.id}, and then the PV`),
        ...(await deletionObstacles(view, volume, step.record)),
      ];
    case "release":
      return [due("Stowage lets the PV go, and keeps its volume")];
    case "clear-failure":
      return [due("Stowage clears a failure that no longer applies")];
  }
}

async function deletionObstacles(view: ClusterView, pv: PV, record: VolumeRecord): Promise<Finding[]> {
  const reached = await reach(view, record);
  if ("obstacle" in reached) return [reached.obstacle];
  const { volumes, attacher } = reached.backend;
  const step = decideVolume(view, pv, await volumes.get(record.id, view.call));
  if (step.do === "refuse") return [{ subject: "volume", code: "volume", ...failed(step.failure) }];
  const holders = (await attacher?.holders(record.id, view.call)) ?? [];
  const disk = attacher && (await identifyDisk(attacher, record.id, view.call));
  return holders.flatMap((holder) => {
    const failure = disk && checkForceDetach(view, holder, view.nodesOn(attacher, holder.id), disk);
    return failure ? [{ subject: "holder", code: "holder", ...failed(failure) }] : [];
  });
}
