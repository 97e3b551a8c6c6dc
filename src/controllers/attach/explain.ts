import type { Attacher } from "../../backends/backend.ts";
import { failed, next, note, ok, problem, type Finding, type Verdict } from "../../cluster/findings.ts";
import { checkDetach, checkForceDetach, identifyDisk } from "../../cluster/holders.ts";
import { reach } from "../../cluster/probe.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { checkGone, explainMissing, findMachine, lostDisk } from "../../lifecycle/attachment.ts";
import type { Attachment, AttachmentRecord } from "../../records/attachment.ts";
import type { PV } from "../../records/pv.ts";
import { decideAttachment } from "./decide.ts";
import { checkAttached, judgeHolder } from "./drift.ts";
import { attacherOf, withLocation } from "./unplug.ts";

export async function attachmentSteps(view: ClusterView, attachment: Attachment): Promise<Finding[]> {
  const step = decideAttachment(view, attachment);
  const { nodeName } = attachment;
  if (step.do === "nothing") {
    const drift = await driftOf(view, attachment);
    return drift.length > 0 ? drift : [next(step.do, ok(`Stowage has nothing to do: ${step.why}`), false)];
  }
  if (step.do === "adopt")
    return [next(step.do, note("Stowage records which disk the old driver attached to which VM"))];
  if (step.do === "release") {
    return [
      next(
        step.do,
        note(
          `Stowage removes the VolumeAttachment and leaves the disk plugged in, since node ${nodeName} wants it again`,
        ),
      ),
    ];
  }
  const what = step.do === "attach" ? `attaches the volume to node ${nodeName}` : `detaches it from node ${nodeName}`;
  return [next(step.do, note(`Stowage ${what}`)), ...(await obstacles(view, attachment))];
}

/** What the controller's periodic check would find wrong with an attachment that says attached. */
async function driftOf(view: ClusterView, attachment: Attachment): Promise<Finding[]> {
  const { record, attached, deleting } = attachment;
  if (!record || !attached || deleting || attachment.attacher !== view.names.csiDriver) return [];
  const reached = await reach(view, record);
  if ("obstacle" in reached) return [reached.obstacle];
  const attacher = attacherOf(reached.backend);
  const holders = await attacher.holders(record.volumeId, view.call);
  const failure = holders
    ? checkAttached(view, attacher, attachment, holders)
    : await explainMissing(attacher, withLocation(view, record), view.call);
  return failure ? [{ subject: "VM", code: "holder", ...failed(failure) }] : [];
}

/** The VMs that have a PV's disk with no VolumeAttachment. */
export async function strayDisks(view: ClusterView, { source, details }: PV): Promise<Finding[]> {
  // The steps of a released PV's delete name its holders already.
  const record = details?.csi && details.phase === "Bound" ? details.record : undefined;
  if (!record || record.id !== source || !view.accessOf(record)?.isHotPlugged) return [];
  const reached = await reach(view, record);
  // A back end that is out of reach holds nothing up here, and the steps that need it say so themselves.
  if ("obstacle" in reached) return [];
  const attacher = attacherOf(reached.backend);
  const disk = await identifyDisk(attacher, record.id, view.call);
  return ((await attacher.holders(record.id, view.call)) ?? []).flatMap((holder) => {
    const stray = judgeHolder(view, attacher, disk, holder);
    return stray ? [{ subject: "VM", code: "holder", ...failed(stray.failure) }] : [];
  });
}

async function obstacles(view: ClusterView, attachment: Attachment): Promise<Finding[]> {
  const record = view.pvs.get(attachment.volumeName ?? "")?.details?.record;
  const disk = attachment.record ?? (record && { ...record, volumeId: record.id });
  // A shared file volume is attached without the back end.
  if (!disk || !view.accessOf(disk)?.isHotPlugged) return [];
  const reached = await reach(view, disk);
  if ("obstacle" in reached) return [reached.obstacle];
  const { attacher } = reached.backend;
  const verdicts = attacher ? await checkHolders(view, attachment, attacher, disk) : [];
  return verdicts.map((verdict) => ({ subject: "VM", code: "holder", ...verdict }));
}

async function checkHolders(
  view: ClusterView,
  attachment: Attachment,
  attacher: Attacher,
  disk: Omit<AttachmentRecord, "machineId">,
): Promise<Verdict[]> {
  const id = disk.volumeId;
  const { nodeName, deleting, record } = attachment;
  const node = view.nodes.get(nodeName);
  const machine = deleting && record ? undefined : await findMachine(attacher, node ?? {}, view.call);
  const machineId = machine?.id ?? record?.machineId;
  const holders = await attacher.holders(id, view.call);
  if (!deleting && !machine) {
    return [problem(`node ${nodeName} is not a VM of the back end`, "Run stowage doctor, which checks each node.")];
  }
  if (!deleting && machine?.misconfiguration) return [failed(machine.misconfiguration)];
  if (!holders) {
    const target = withLocation(view, { ...disk, machineId: machineId ?? "" });
    const doubt = await checkGone(attacher, target, view.call);
    return doubt || !deleting ? [failed(doubt ?? lostDisk(id))] : [];
  }
  if (!deleting && view.pvs.get(attachment.volumeName ?? "")?.details?.csi?.isShared) return [];
  const names = await identifyDisk(attacher, id, view.call);
  return holders
    .filter((holder) => (holder.id === machineId) === deleting)
    .flatMap((holder) => {
      const check = holder.id === record?.machineId || deleting ? checkDetach : checkForceDetach;
      const failure = check(view, holder, view.nodesOn(attacher, holder.id), names);
      return failure ? [failed(failure)] : [];
    });
}
