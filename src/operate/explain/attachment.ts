import type { Attacher } from "../../backends/backend.ts";
import { decideAttachment, objectionToFreeing, objectionToUnplugging } from "../../controllers/attachment-decision.ts";
import type { Attachment } from "../../records/attachment.ts";
import { reach, type Finding } from "../probe.ts";
import { failed, note, ok, problem, type Verdict } from "../report.ts";
import type { Survey } from "../survey.ts";
import { next } from "./steps.ts";

export async function attachmentSteps(survey: Survey, attachment: Attachment): Promise<Finding[]> {
  const step = decideAttachment(survey, attachment);
  const { nodeName } = attachment;
  if (step.do === "nothing") return [next(step.do, ok(`Stowage has nothing to do: ${step.why}`), false)];
  if (step.do === "adopt") return [next(step.do, note("Stowage records which disk and VM the old driver joined"))];
  const what = step.do === "attach" ? `attaches the volume to node ${nodeName}` : `detaches it from node ${nodeName}`;
  return [next(step.do, note(`Stowage ${what}`)), ...(await obstacles(survey, attachment))];
}

async function obstacles(survey: Survey, attachment: Attachment): Promise<Finding[]> {
  const record = survey.volumes.get(attachment.volumeName ?? "")?.details?.record;
  const disk = attachment.record ?? (record && { ...record, volumeId: record.id });
  // A shared file volume is attached without the back end.
  if (!disk || !survey.driverNamed(disk.backend)?.isBlockDevice) return [];
  const reached = await reach(survey, disk);
  if ("obstacle" in reached) return [reached.obstacle];
  const { attacher } = reached.backend;
  const objections = attacher ? await objectionsTo(survey, attachment, attacher, disk.volumeId) : [];
  return objections.map((verdict) => ({ subject: "VM", code: "holder", ...verdict }));
}

async function objectionsTo(
  survey: Survey,
  attachment: Attachment,
  attacher: Attacher,
  id: string,
): Promise<Verdict[]> {
  const { nodeName, deleting, record } = attachment;
  const machineId = record?.machineId ?? survey.nodes.get(nodeName)?.machineId;
  const holders = await attacher.holders(id, survey.call);
  if (!deleting && !(machineId && (await attacher.machine(machineId, survey.call)))) {
    return [problem(`node ${nodeName} is not a VM of the back end`, "Run stowage doctor, which checks each node.")];
  }
  if (!holders) return deleting ? [] : [problem(`disk ${id} no longer exists`, "Restore it from a backup.")];
  return holders
    .filter((holder) => (holder.id === machineId) === deleting)
    .flatMap((holder) => {
      const nodes = survey.nodesOnMachine(holder.id);
      const objection = deleting
        ? objectionToUnplugging(holder, nodes, id)
        : objectionToFreeing(survey, holder, nodes, id);
      return objection ? [failed(objection)] : [];
    });
}
