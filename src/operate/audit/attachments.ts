import type { Stored } from "../../kube/objects.ts";
import type { Attachment } from "../../records/attachment.ts";
import { problem, recorded, type Entry, type Verdict } from "../report.ts";
import type { Survey } from "../survey.ts";
import type { Inventory, Sighting } from "./inventory.ts";
import type { References } from "./standing.ts";

const ABOUT = { group: "Attachments", code: "stray-attachment" };

/** Disks on VMs where Kubernetes does not want them, and VolumeAttachments that are not true or cannot end. */
export function strayAttachments(
  survey: Survey,
  { sightings }: Inventory,
  references: References,
  isSteady: (object: Stored) => boolean,
): Entry[] {
  const disks = [...sightings.values()].flatMap((sighting) => strayHolders(survey, references, sighting));
  const attachments = [...survey.attachments.values()]
    .filter((attachment) => attachment.attacher === survey.names.csiDriver && isSteady(attachment))
    .flatMap((attachment) => {
      const verdict = judgeAttachment(survey, attachment, sightings.get(attachment.record?.volumeId ?? ""));
      return verdict ? [{ ...ABOUT, subject: attachment.name, ...verdict, facts: { pv: attachment.volumeName } }] : [];
    });
  return [...disks, ...attachments];
}

function strayHolders(survey: Survey, references: References, { volume, holders = [] }: Sighting): Entry[] {
  const volumes = survey.volumesWithId(volume.id);
  // A FlexVolume is attached with no VolumeAttachment to show for it.
  const isJudged = volumes.length > 0 ? volumes.every(({ details }) => details?.csi) : references.isOurs(volume);
  const wanted = new Set(
    survey
      .attachmentsUsing(volume.id)
      .map(({ record, nodeName }) => record?.machineId ?? survey.nodes.get(nodeName)?.machineId),
  );
  return (isJudged ? holders : [])
    .filter(({ id }) => !wanted.has(id))
    .map(({ id, name }) => ({
      ...ABOUT,
      subject: volume.id,
      ...problem(
        `disk ${volume.name} is attached to VM ${name} (${id}) with no VolumeAttachment`,
        "Make sure that nothing there has it mounted, and detach it in the engine.",
      ),
      facts: { volumeId: volume.id, machineId: id },
    }));
}

function judgeAttachment(survey: Survey, attachment: Attachment, sighting: Sighting | undefined): Verdict | undefined {
  const { name, nodeName, volumeName = "", deleting, attached, lastFailure, record } = attachment;
  if (deleting) return lastFailure ? recorded(lastFailure) : undefined;
  const remove = `kubectl delete volumeattachment ${name}`;
  if (!survey.volumes.get(volumeName)) return problem(`its PV ${volumeName} is gone`, remove);
  if (!survey.nodes.get(nodeName)) return problem(`its node ${nodeName} is gone`, remove);
  if (attached && sighting?.holders?.every(({ id }) => id !== record?.machineId)) {
    return problem(
      `it says attached, but the VM of node ${nodeName} does not have the disk`,
      "Delete the pod that uses the volume, so that it is attached afresh.",
    );
  }
  return undefined;
}
