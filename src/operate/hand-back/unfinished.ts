// The work that only Stowage's controller can finish. While there is any, nothing is handed back.
import { problem, type Entry } from "../../cluster/findings.ts";
import { usersOf } from "../../cluster/users.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { decideClaim } from "../../controllers/provision/decide.ts";
import { decideContent } from "../../controllers/snapshot/decide.ts";
import { decideVolume, shouldDelete } from "../../controllers/volume/decide.ts";
import { keyOf } from "../../kube/objects.ts";
import { attacherFinalizer } from "../../records/legacy.ts";
import { isManaged, type ManagedPV } from "../../records/pv.ts";
import { successorFor, successorOfPV, type Terms } from "./successor.ts";

const LET_IT_FINISH = "Have Stowage's controller running until this has ended, and then stop it.";

export function unfinishedWork(view: ClusterView, terms: Terms): Entry[] {
  const entries: Entry[] = [];
  const add = (subject: string, cause: string | false | undefined, fix = LET_IT_FINISH): void => {
    if (cause)
      entries.push({
        group: "Work that Stowage has to finish first",
        subject,
        code: "unfinished",
        ...problem(cause, fix),
      });
  };
  for (const claim of view.claims.values()) {
    const mayHaveVolume = claim.intent !== undefined && decideClaim(view, claim).do === "settle";
    add(`Claim ${claim.key}`, mayHaveVolume && "a volume is being made for it");
  }
  for (const content of view.contents.values()) {
    if (content.driver !== view.names.csiDriver) continue;
    const isOwnJob = content.deleting && successorFor(view, content.record?.backend, terms)?.driver !== content.driver;
    add(`VolumeSnapshotContent ${content.name}`, content.attempt && content.record && "its snapshot is being taken");
    add(
      `VolumeSnapshotContent ${content.name}`,
      isOwnJob && decideContent(view, content).do === "delete" && "its snapshot is being deleted",
    );
  }
  for (const pv of [...view.pvs.values()].filter(isManaged)) add(`PV ${pv.name}`, workOn(view, pv, terms));
  for (const { name, move } of view.pvs.values()) {
    const key = move && keyOf(move.claim);
    add(
      `PV ${name}`,
      key && `the move of claim ${key} has not been finished`,
      `Run stowage move ${key}, which says what is left to do.`,
    );
  }
  for (const attachment of view.attachments.values()) {
    const { name, attacher, nodeName, volumeName = "", deleting, finalizers } = attachment;
    if (attacher !== view.names.csiDriver || finalizers.length === 0) continue;
    if (successorOfPV(view, view.pvs.get(volumeName), terms)?.driver !== attacher) {
      const cause = `the disk of PV ${volumeName} is attached to node ${nodeName}, and no other driver could detach it`;
      add(`VolumeAttachment ${name}`, cause, `Stop the pod that uses it. ${LET_IT_FINISH}`);
    } else {
      // The API server accepts no new finalizer on an object that is being deleted.
      add(
        `VolumeAttachment ${name}`,
        deleting && !finalizers.includes(attacherFinalizer(attacher)) && "its disk is being detached",
      );
    }
  }
  return entries;
}

function workOn(view: ClusterView, pv: ManagedPV, terms: Terms): string | undefined {
  const { expansion, attributes } = pv.details;
  const [left] = pv.leftDisks ?? [];
  if (left) return `its disk is still plugged into node ${left.nodeName}, with no VolumeAttachment`;
  if (expansion) return "its volume is being grown";
  if (attributes.modification) return "its volume's attributes are being changed";
  const passesOn = !pv.deleting && successorOfPV(view, pv, terms)?.driver === view.names.provisioner;
  return shouldDelete(view, pv) && !passesOn && !mustBeKept(view, pv) ? "its volume is being deleted" : undefined;
}

/** Whether a PV is due for deletion, but Stowage has no proof that its volume may go. Another driver would not ask. */
export function mustBeKept(view: ClusterView, pv: ManagedPV): boolean {
  const step = decideVolume(view, pv);
  if (step.do === "keep" || step.do === "kept") return true;
  if (!shouldDelete(view, pv) || step.do !== "refuse") return false;
  const { claims, pvs, contents } = usersOf(view, pv);
  return step.failure.code === "NotOwned" || claims.length > 0 || pvs.length > 1 || contents.length > 0;
}
