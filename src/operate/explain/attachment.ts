import type { Attacher } from "../../backends/backend.ts";
import { decideAttachment, checkForceDetach, checkDetach } from "../../controllers/attach/decide.ts";
import type { Attachment } from "../../records/attachment.ts";
import { reach, type Finding } from "../probe.ts";
import { failed, note, ok, problem, type Verdict } from "../report.ts";
import type { ClusterView } from "../cluster-view.ts";
import { next } from "./steps.ts";

export async function attachmentSteps(view: ClusterView, attachment: Attachment): Promise<Finding[]> {
  const step = decideAttachment(view, attachment);
  const { nodeName } = attachment;
  if (step.do === "nothing") return [next(step.do, ok(`Stowage has nothing to do: ${step.why}`), false)];
  if (step.do === "adopt") return [next(step.do, note("Stowage records which disk and VM the old driver joined"))];
  const what = step.do === "attach" ? `attaches the volume to node ${nodeName}` : `detaches it from node ${nodeName}`;
  return [next(step.do, note(`Stowage ${what}`)), ...(await obstacles(view, attachment))];
}

async function obstacles(view: ClusterView, attachment: Attachment): Promise<Finding[]> {
  const record = view.pvs.get(attachment.volumeName ?? "")?.details?.record;
  const disk = attachment.record ?? (record && { ...record, volumeId: record.id });
  // A shared file volume is attached without the back end.
  if (!disk || !view.backendTypeNamed(disk.backend)?.isBlockDevice) return [];
  const reached = await reach(view, disk);
  if ("obstacle" in reached) return [reached.obstacle];
  const { attacher } = reached.backend;
  const objections = attacher ? await objectionsTo(view, attachment, attacher, disk.volumeId) : [];
  return objections.map((verdict) => ({ subject: "VM", code: "holder", ...verdict }));
}

async function objectionsTo(
  view: ClusterView,
  attachment: Attachment,
  attacher: Attacher,
  id: string,
): Promise<Verdict[]> {
  const { nodeName, deleting, record } = attachment;
  const machineId = record?.machineId ?? view.nodes.get(nodeName)?.machineId;
  const holders = await attacher.holders(id, view.call);
  if (!deleting && !(machineId && (await attacher.machine(machineId, view.call)))) {
    return [problem(`node ${nodeName} is not a VM of the back end`, "Run stowage doctor, which checks each node.")];
  }
  if (!holders) return deleting ? [] : [problem(`disk ${id} no longer exists`, "Restore it from a backup.")];
  return holders
    .filter((holder) => (holder.id === machineId) === deleting)
    .flatMap((holder) => {
      const nodes = view.nodesOnMachine(holder.id);
      const objection = deleting ? checkDetach(holder, nodes, id) : checkForceDetach(view, holder, nodes, id);
      return objection ? [failed(objection)] : [];
    });
}
