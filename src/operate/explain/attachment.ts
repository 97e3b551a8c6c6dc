import type { Attacher } from "../../backends/backend.ts";
import { checkDetach, checkForceDetach, nodesOn } from "../../cluster/holders.ts";
import { decideAttachment } from "../../controllers/attach/decide.ts";
import { findMachine } from "../../lifecycle/attachment.ts";
import type { Attachment } from "../../records/attachment.ts";
import type { ClusterView } from "../cluster-view.ts";
import { reach, type Finding } from "../probe.ts";
import { failed, note, ok, problem, type Verdict } from "../report.ts";
import { next } from "./steps.ts";

export async function attachmentSteps(view: ClusterView, attachment: Attachment): Promise<Finding[]> {
  const step = decideAttachment(view, attachment);
  const { nodeName } = attachment;
  if (step.do === "nothing") return [next(step.do, ok(`Stowage has nothing to do: ${step.why}`), false)];
  if (step.do === "adopt") return [next(step.do, note("Stowage records which disk and VM the old driver joined"))];
  if (step.do === "remove-finalizer") {
    return [
      next(step.do, note(`Stowage lets it go and leaves the disk plugged in, since node ${nodeName} wants it again`)),
    ];
  }
  const what = step.do === "attach" ? `attaches the volume to node ${nodeName}` : `detaches it from node ${nodeName}`;
  return [next(step.do, note(`Stowage ${what}`)), ...(await obstacles(view, attachment))];
}

async function obstacles(view: ClusterView, attachment: Attachment): Promise<Finding[]> {
  const record = view.pvs.get(attachment.volumeName ?? "")?.details?.record;
  const disk = attachment.record ?? (record && { ...record, volumeId: record.id });
  // A shared file volume is attached without the back end.
  if (!disk || view.backendTypeNamed(disk.backend)?.access !== "disk") return [];
  const reached = await reach(view, disk);
  if ("obstacle" in reached) return [reached.obstacle];
  const { attacher } = reached.backend;
  const verdicts = attacher ? await checkHolders(view, attachment, attacher, disk.volumeId) : [];
  return verdicts.map((verdict) => ({ subject: "VM", code: "holder", ...verdict }));
}

async function checkHolders(
  view: ClusterView,
  attachment: Attachment,
  attacher: Attacher,
  id: string,
): Promise<Verdict[]> {
  const { nodeName, deleting, record } = attachment;
  const node = view.nodes.get(nodeName);
  const machine = deleting && record ? undefined : await findMachine(attacher, node ?? {}, view.call);
  const machineId = machine?.id ?? record?.machineId;
  const holders = await attacher.holders(id, view.call);
  if (!deleting && !machine) {
    return [problem(`node ${nodeName} is not a VM of the back end`, "Run stowage doctor, which checks each node.")];
  }
  if (!deleting && machine?.misconfiguration) return [failed(machine.misconfiguration)];
  if (!holders) return deleting ? [] : [problem(`disk ${id} no longer exists`, "Restore it from a backup.")];
  if (!deleting && view.pvs.get(attachment.volumeName ?? "")?.details?.csi?.isShared) return [];
  return holders
    .filter((holder) => (holder.id === machineId) === deleting)
    .flatMap((holder) => {
      const failure = (deleting ? checkDetach : checkForceDetach)(view, holder, nodesOn(view, attacher, holder.id), id);
      return failure ? [failed(failure)] : [];
    });
}
