// Compares the back ends with the cluster. The cluster is read before and after them, and a difference counts only
// if it holds for both readings, so that work in flight is not taken for a fault.
import type { Volume } from "../../backends/backend.ts";
import { mapLimited } from "../../base/async.ts";
import type { BackendRef } from "../../cluster/endpoints.ts";
import { describeKept } from "../../cluster/keeping.ts";
import { checkOwnership, makerOf } from "../../cluster/ownership.ts";
import type { Standings } from "../../cluster/standings.ts";
import { decideVolume, shouldDelete } from "../../controllers/volume/decide.ts";
import type { Stored } from "../../kube/objects.ts";
import { isManaged, type ManagedPV } from "../../records/pv.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { moveEntries } from "../move/describe.ts";
import { checkLeader } from "../leadership.ts";
import { outOfReach } from "../../cluster/probe.ts";
import { failed, isFailure, note, outcomeOf, problem, recorded, type Entry } from "../../cluster/findings.ts";
import { strayAttachments } from "./attachments.ts";
import { listChapSecrets, orphanedSecrets } from "./chap-secrets.ts";
import { PARALLEL_READS, requireWholeView, takeInventory, type FoundVolume, type Inventory } from "./inventory.ts";
import { isRemovable, readStandings } from "./ownership.ts";
import { auditSnapshots } from "./snapshots.ts";
import { judgeVolume, type Judgement } from "./wording.ts";

export async function audit(view: ClusterView): Promise<Entry[]> {
  requireWholeView(view);
  const leader = await checkLeader(view);
  const chapSecrets = await listChapSecrets(view);
  const earlier = new Map(
    [...view.pvs.values(), ...view.attachments.values()].map((one) => [one.uid, one.resourceVersion]),
  );
  const isSteady = ({ uid, resourceVersion }: Stored): boolean => earlier.get(uid) === resourceVersion;
  const inventory = await takeInventory(view);
  view.caller.progress("Comparing with the cluster");
  const references = await readStandings(view);

  const volumes = await mapLimited([...inventory.volumes.values()], PARALLEL_READS, (found) =>
    auditVolume(view, references, found, isSteady),
  );
  const isSilent = ({ endpoint }: BackendRef): boolean =>
    inventory.silent.some(({ backendRef }) => backendRef.endpoint === endpoint);
  const snapshots = await auditSnapshots(
    view,
    view.backendRefs.filter((one) => !isSilent(one)),
  );
  const known = [...view.pvs.values()].filter(isManaged);
  const entries = [
    ...inventory.silent.map(({ backendRef, failure }) => {
      const fix = (failure.code === "Unreachable" && outOfReach(view, backendRef, "")?.fix) || failure.fix;
      return {
        group: view.describe(backendRef),
        subject: "not audited",
        code: "unreachable",
        ...problem(failure.message, fix),
      };
    }),
    ...inventory.unreadable.map(({ backendRef, id, failure }) => ({
      group: view.describe(backendRef),
      subject: id,
      code: "unreadable",
      ...failed(failure),
      facts: { volumeId: id, backend: backendRef.backend },
    })),
    ...volumes.flat(),
    ...known.flatMap((volume) => {
      const found = inventory.shownAs.get(volume.volumeId ?? "");
      const judgement = shouldDelete(view, volume)
        ? judgeDelete(view, volume, found, leader)
        : (judgeOwnership(view, volume, found) ?? (isSteady(volume) && judgeAbsence(view, inventory, volume)));
      return judgement
        ? [{ group: "PVs", subject: volume.name, ...judgement, facts: { pv: volume.name, volumeId: volume.volumeId } }]
        : [];
    }),
    ...strayAttachments(view, inventory, references, isSteady),
    ...orphanedSecrets(view, inventory, chapSecrets),
    ...snapshots,
    ...moveEntries(known.flatMap(({ name }) => view.movesOf(name))),
  ];
  if (view.backendRefs.length > 0) return entries;
  const none = note(
    `no StorageClass has named a back end for ${view.names.provisioner}`,
    "Create one, then audit again.",
  );
  return [{ group: "Back ends", subject: "none", code: "none", ...none }, ...entries];
}

async function auditVolume(
  view: ClusterView,
  references: Standings,
  found: FoundVolume,
  isSteady: (object: Stored) => boolean,
): Promise<Entry[]> {
  const { backendRef, backend, volume: listed } = found;
  const ownership = references.ownershipOf(listed);
  const pv = ownership.is === "referenced" ? ownership.volumes[0] : undefined;
  // It may have been deleted with its PV, or have grown, since it was listed.
  const isInDoubt = isRemovable(ownership) || (pv && !isSteady(pv));
  const again = isInDoubt ? await outcomeOf(backend.volumes.get(listed.id, view.call)) : listed;
  if (!again) return [];
  const volume = isFailure(again) ? listed : again;
  const facts = {
    volumeId: volume.id,
    name: volume.name,
    bytes: volume.bytes,
    backend: backendRef.backend,
    pv: pv?.name,
    removable: isRemovable(ownership),
  };
  return [
    {
      group: view.describe(backendRef),
      subject: volume.id,
      ...judgeVolume(volume, ownership, view.backendTypeNamed(backendRef.backend)?.holdsMarks),
      facts,
    },
  ];
}

function judgeDelete(view: ClusterView, volume: ManagedPV, found: Volume | undefined, leader: Entry): Judgement {
  const step = decideVolume(view, volume, found);
  if (step.do === "kept") {
    const { what, how } = describeKept(volume, step.until);
    return { code: "kept", ...note(what, how) };
  }
  const { lastFailure } = volume.details;
  const stuck =
    step.do === "refuse"
      ? failed(step.failure)
      : lastFailure
        ? recorded(lastFailure)
        : leader.status === "problem" && leader;
  if (!stuck) return { code: "deleting", ...note("its volume is being deleted") };
  return { code: "stuck-delete", status: "problem", detail: `its delete is stuck: ${stuck.detail}`, fix: stuck.fix };
}

function judgeOwnership(view: ClusterView, pv: ManagedPV, found: Volume | undefined): Judgement | undefined {
  const failure = pv.details.ours && pv.details.record ? checkOwnership(view, pv, found) : undefined;
  if (!failure) return undefined;
  const tag = makerOf(pv, found);
  const fix = `If this cluster has taken over for good: stowage audit ${tag ? `--accept-tag ${tag}` : `--accept ${pv.name}`}`;
  return { code: "not-accepted", ...note(`${failure.message}. It is never deleted from here`, fix) };
}

function judgeAbsence(
  view: ClusterView,
  { shownAs, silent, unreadable }: Inventory,
  { volumeId = "", details }: ManagedPV,
): Judgement | undefined {
  const { record, legacy } = details;
  const backend = (record ?? legacy)?.backend;
  if (!(record ?? legacy) || shownAs.has(volumeId) || unreadable.some(({ id }) => id === volumeId)) return undefined;
  const isHome = (backendRef: { backend: string; endpoint: string }): boolean =>
    backendRef.backend === (backend ?? backendRef.backend) &&
    (record?.endpoint ?? backendRef.endpoint) === backendRef.endpoint;
  if (silent.some(({ backendRef }) => isHome(backendRef))) return undefined;
  if (!view.backendRefs.some(isHome)) {
    const fix =
      "Create a StorageClass that names it, or fix its entry in the endpoint allowlist; stowage doctor says which.";
    return {
      code: "untrusted",
      ...problem(
        `the back end of volume ${volumeId}${record?.address ? ` (${record.address})` : ""} is not one that Stowage trusts`,
        fix,
      ),
    };
  }
  const fix =
    "Check that the address still leads to the same back end. If the volume is lost, restore it or delete the claim.";
  return { code: "missing-volume", ...problem(`its volume ${volumeId} is not at the back end`, fix) };
}
