import type { Standings } from "../../cluster/standings.ts";
import { checkAttached, judgeHolder } from "../../controllers/attach/drift.ts";
import type { Stored } from "../../kube/objects.ts";
import type { Attachment } from "../../records/attachment.ts";
import { referencesTo } from "../../records/references.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { failed, problem, recorded, type Entry, type Verdict } from "../../cluster/findings.ts";
import type { FoundVolume, Inventory } from "./inventory.ts";

const ABOUT = { group: "Attachments", code: "stray-attachment" };

/** Disks on VMs where Kubernetes does not want them, and VolumeAttachments that are not true or cannot end. */
export function strayAttachments(
  view: ClusterView,
  { volumes, shownAs }: Inventory,
  references: Standings,
  isSteady: (object: Stored) => boolean,
): Entry[] {
  const disks = [...volumes.values()].flatMap((found) => strayHolders(view, references, found));
  const attachments = [...view.attachments.values()]
    .filter((attachment) => attachment.attacher === view.names.csiDriver && isSteady(attachment))
    .flatMap((attachment) => {
      const found = volumes.get(shownAs.get(attachment.record?.volumeId ?? "")?.id ?? "");
      const verdict = judgeAttachment(view, attachment, found);
      return verdict ? [{ ...ABOUT, subject: attachment.name, ...verdict, facts: { pv: attachment.volumeName } }] : [];
    });
  return [...disks, ...attachments];
}

function strayHolders(
  view: ClusterView,
  references: Standings,
  { volume, backend, holders = [] }: FoundVolume,
): Entry[] {
  const { attacher } = backend;
  if (!attacher || (view.pvsReferringTo(referencesTo(volume)).length === 0 && !references.isOurs(volume))) return [];
  return holders.flatMap((holder) => {
    const stray = judgeHolder(view, attacher, { volumeId: volume.id, aliases: volume.aliases }, holder);
    const facts = { volumeId: volume.id, machineId: holder.id };
    return stray ? [{ ...ABOUT, subject: volume.id, ...failed(stray.failure), facts }] : [];
  });
}

function judgeAttachment(
  view: ClusterView,
  attachment: Attachment,
  found: FoundVolume | undefined,
): Verdict | undefined {
  const { name, nodeName, volumeName = "", deleting, lastFailure } = attachment;
  if (deleting) return lastFailure ? recorded(lastFailure) : undefined;
  const remove = `kubectl delete volumeattachment ${name}`;
  if (!view.pvs.get(volumeName)) return problem(`its PV ${volumeName} is gone`, remove);
  if (!view.nodes.get(nodeName)) return problem(`its node ${nodeName} is gone`, remove);
  const attacher = found?.backend.attacher;
  const failure = attacher && checkAttached(view, attacher, attachment, found.holders);
  return failure && failed(failure);
}
