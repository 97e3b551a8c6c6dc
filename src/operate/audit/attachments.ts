import type { Stored } from "../../kube/objects.ts";
import type { Attachment } from "../../records/attachment.ts";
import { referencesTo } from "../../records/references.ts";
import type { ClusterView } from "../cluster-view.ts";
import { problem, recorded, type Entry, type Verdict } from "../report.ts";
import type { FoundVolume, Inventory } from "./inventory.ts";
import type { References } from "./ownership.ts";

const ABOUT = { group: "Attachments", code: "stray-attachment" };

/** Disks on VMs where Kubernetes does not want them, and VolumeAttachments that are not true or cannot end. */
export function strayAttachments(
  view: ClusterView,
  { volumes }: Inventory,
  references: References,
  isSteady: (object: Stored) => boolean,
): Entry[] {
  const disks = [...volumes.values()].flatMap((found) => strayHolders(view, references, found));
  const attachments = [...view.attachments.values()]
    .filter((attachment) => attachment.attacher === view.names.csiDriver && isSteady(attachment))
    .flatMap((attachment) => {
      const verdict = judgeAttachment(view, attachment, volumes.get(attachment.record?.volumeId ?? ""));
      return verdict ? [{ ...ABOUT, subject: attachment.name, ...verdict, facts: { pv: attachment.volumeName } }] : [];
    });
  return [...disks, ...attachments];
}

function strayHolders(
  view: ClusterView,
  references: References,
  { volume, backend, holders = [] }: FoundVolume,
): Entry[] {
  const volumes = view.pvsReferringTo(referencesTo(volume));
  // A FlexVolume is attached with no VolumeAttachment to show for it.
  const isJudged = volumes.length > 0 ? volumes.every(({ details }) => details?.csi) : references.isOurs(volume);
  const wanted = new Set(
    view
      .attachmentsUsing(referencesTo(volume))
      .flatMap(
        ({ record, nodeName }) => record?.machineId ?? backend.attacher?.machineIdsOf(view.nodes.get(nodeName) ?? {}),
      ),
  );
  return (isJudged ? holders : [])
    .filter(({ id }) => !wanted.has(id))
    .map(({ id, name }) => ({
      ...ABOUT,
      subject: volume.id,
      ...problem(
        `disk ${volume.name} is attached to VM ${name} (${id}) with no VolumeAttachment`,
        "Make sure that nothing there has it mounted, and detach it by hand.",
      ),
      facts: { volumeId: volume.id, machineId: id },
    }));
}

function judgeAttachment(
  view: ClusterView,
  attachment: Attachment,
  found: FoundVolume | undefined,
): Verdict | undefined {
  const { name, nodeName, volumeName = "", deleting, attached, lastFailure, record } = attachment;
  if (deleting) return lastFailure ? recorded(lastFailure) : undefined;
  const remove = `kubectl delete volumeattachment ${name}`;
  if (!view.pvs.get(volumeName)) return problem(`its PV ${volumeName} is gone`, remove);
  if (!view.nodes.get(nodeName)) return problem(`its node ${nodeName} is gone`, remove);
  if (attached && found?.holders?.every(({ id }) => id !== record?.machineId)) {
    return problem(
      `it says attached, but the VM of node ${nodeName} does not have the disk`,
      "Delete the pod that uses the volume, so that it is attached afresh.",
    );
  }
  return undefined;
}
