// The edits that leave each object as the replaced driver's sidecars expect it.
import type { V1ObjectMeta, V1VolumeAttachment } from "@kubernetes/client-node";
import type { ClusterView } from "../../cluster/view.ts";
import { listAll } from "../../cluster/view.ts";
import { cloneSources, restoreSources } from "../../controllers/provision/source-protection.ts";
import { keyOf, type Edit } from "../../kube/objects.ts";
import { ATTACHMENTS, CLAIMS, SNAPSHOT_CONTENTS } from "../../kube/resources.ts";
import { readAttachment } from "../../records/attachment.ts";
import {
  CLONE_SOURCE_FINALIZER,
  intentKey,
  KUBERNETES_KEYS,
  OWN_PREFIX,
  RESTORE_SOURCE_FINALIZER,
} from "../../records/keys.ts";
import { attacherFinalizer } from "../../records/legacy.ts";
import type { MigratingPV } from "../../records/migration.ts";
import { OUT_OF_SERVICE, outOfServiceTaint, removeTaint, taintValueOf } from "../../records/node.ts";
import { isManaged } from "../../records/pv.ts";
import { hasOtherDriver, successorFor, successorOfPV, type Terms } from "./successor.ts";
import { mustBeKept } from "./unfinished.ts";

export interface Change {
  subject: string;
  /** What is done to it, as in "loses Stowage's finalizer". */
  effects: readonly string[];
  make(): Promise<unknown>;
}

const isOwn = (key: string): boolean => key.startsWith(OWN_PREFIX);

/** With no successor the annotations stay, so that Stowage could be installed again. */
function withoutOwnKeys(
  { annotations = {}, finalizers = [] }: Pick<V1ObjectMeta, "annotations" | "finalizers">,
  keepsAnnotations: boolean,
): Edit {
  const dropped = keepsAnnotations ? [] : Object.keys(annotations).filter(isOwn);
  const removeFinalizers = finalizers.filter(isOwn);
  return {
    ...(dropped.length > 0 && { annotations: Object.fromEntries(dropped.map((key) => [key, null])) }),
    ...(removeFinalizers.length > 0 && { removeFinalizers }),
  };
}

function effectsOf({ annotations, removeFinalizers, addFinalizer }: Edit): string[] {
  return [
    addFinalizer && `gets finalizer ${addFinalizer}`,
    removeFinalizers && `loses finalizer ${removeFinalizers.join(" and ")}`,
    Object.values(annotations ?? {}).includes(null) && "loses Stowage's annotations",
  ].filter((effect) => typeof effect === "string");
}

/** Attachments come first, so that a run which is cut off leaves no disk that nothing would detach. */
export async function plannedChanges(
  view: ClusterView,
  volumes: readonly MigratingPV[],
  terms: Terms,
): Promise<Change[][]> {
  const stages = [
    await attachmentChanges(view, terms),
    [
      ...volumes.map((pv) => volumeChange(view, pv, terms)),
      ...(await claimChanges(view)),
      ...(await snapshotChanges(view, terms)),
      ...nodeChanges(view),
    ],
  ];
  return stages.map((changes) => changes.filter(({ effects }) => effects.length > 0));
}

async function attachmentChanges(view: ClusterView, terms: Terms): Promise<Change[]> {
  const all = await listAll<V1VolumeAttachment>(view.client, { resource: ATTACHMENTS });
  return all.flatMap((raw) => {
    const attachment = readAttachment(raw);
    const { name, attacher, volumeName = "", finalizers, record, legacyMachineId } = attachment;
    // The others have nothing to detach, or are work that Stowage has to finish.
    if (
      successorOfPV(view, view.pvs.get(volumeName), terms)?.driver !== attacher ||
      attacher !== view.names.csiDriver ||
      finalizers.length === 0
    )
      return [];
    const edit = withoutOwnKeys(raw.metadata, false);
    if (!finalizers.includes(attacherFinalizer(attacher))) edit.addFinalizer = attacherFinalizer(attacher);
    // With this, csi-attacher can detach the disk after its Node has gone.
    if (record && !legacyMachineId)
      edit.annotations = { ...edit.annotations, [KUBERNETES_KEYS.nodeId]: record.machineId };
    const make = (): Promise<unknown> => view.attachments.edit(attachment, { ...edit, unconditional: true }, {});
    return { subject: `VolumeAttachment ${name}`, effects: effectsOf(edit), make };
  });
}

function volumeChange(view: ClusterView, pv: MigratingPV, terms: Terms): Change {
  const successor = successorOfPV(view, pv, terms);
  // A PV of another driver name keeps its record until it is replaced, since that says which back end it is on.
  const isServed = successor !== undefined && !hasOtherDriver(pv.manifest, successor);
  const edit = withoutOwnKeys(pv.manifest.metadata, !isServed);
  const guard = isServed && view.attachmentsOfPV(pv.name).length > 0 ? attacherFinalizer(successor.driver) : undefined;
  if (guard && !pv.deleting && !pv.finalizers.includes(guard)) edit.addFinalizer = guard;
  const effects = effectsOf(edit);
  if (isManaged(pv) && mustBeKept(view, pv)) {
    edit.spec = { persistentVolumeReclaimPolicy: "Retain" };
    effects.push("gets policy Retain, because its volume is being kept, or nothing proves that it may be destroyed");
  }
  return { subject: `PV ${pv.name}`, effects, make: () => view.pvs.edit(pv, edit, {}) };
}

async function claimChanges(view: ClusterView): Promise<Change[]> {
  const { claims, pvs, names } = view;
  const isOthersIntent = (key: string): boolean => key.startsWith(`${OWN_PREFIX}intent-`) && key !== intentKey(names);
  const isHeld = cloneSources(view).isHeld;
  return (await listAll(view.client, { resource: CLAIMS })).flatMap(({ metadata }) => {
    const claim = claims.get(keyOf(metadata));
    if (!claim || !(claim.assigned || claim.intent || isManaged(pvs.get(claim.volumeName ?? "")))) return [];
    const annotations = Object.fromEntries(
      Object.entries(metadata.annotations ?? {}).filter(([key]) => !isOthersIntent(key)),
    );
    const edit = withoutOwnKeys(
      { annotations, finalizers: metadata.finalizers?.filter((key) => !isOthersIntent(key)) },
      false,
    );
    if (isHeld(claim)) edit.removeFinalizers = [...(edit.removeFinalizers ?? []), CLONE_SOURCE_FINALIZER];
    return { subject: `Claim ${claim.key}`, effects: effectsOf(edit), make: () => claims.edit(claim, edit, {}) };
  });
}

async function snapshotChanges(view: ClusterView, terms: Terms): Promise<Change[]> {
  const { contents, snapshots, snapshotApi, names } = view;
  if (!snapshotApi.isServed) return [];
  const ofContents = (await listAll(view.client, { resource: SNAPSHOT_CONTENTS })).flatMap(({ metadata }) => {
    const content = contents.get(metadata.name);
    const successor = content?.driver === names.csiDriver && successorFor(view, content?.record?.backend, terms);
    if (!content || !successor || !successor.hasSnapshots) return [];
    const { driver } = successor;
    const edit = { ...withoutOwnKeys(metadata, false), ...(driver !== content.driver && { spec: { driver } }) };
    const effects = [...effectsOf(edit), ...(edit.spec ? [`passes to ${driver}`] : [])];
    return { subject: `VolumeSnapshotContent ${content.name}`, effects, make: () => contents.edit(content, edit, {}) };
  });
  // Older releases of csi-provisioner do not know this finalizer, and would never remove it.
  const { isHeld, release } = restoreSources(view);
  const ofSnapshots = [...snapshots.values()].filter(isHeld).map((snapshot) => ({
    subject: `VolumeSnapshot ${snapshot.key}`,
    effects: [`loses finalizer ${RESTORE_SOURCE_FINALIZER}`],
    make: () => snapshots.edit(snapshot, release(snapshot), {}),
  }));
  return [...ofContents, ...ofSnapshots];
}

/** Nothing else would lift the taint of a fail-over once the node's VM runs again. */
function nodeChanges({ nodes, names }: ClusterView): Change[] {
  const tainted = [...nodes.values()].filter((node) => outOfServiceTaint(node)?.value === taintValueOf(names));
  return tainted.map((node) => ({
    subject: `Node ${node.name}`,
    effects: [`loses taint ${OUT_OF_SERVICE}`],
    make: () => nodes.edit(node, removeTaint(node), {}),
  }));
}
