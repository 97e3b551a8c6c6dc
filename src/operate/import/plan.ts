// What an import would create, and all that stands in its way. It writes nothing.
import type { V1PersistentVolume, V1PersistentVolumeClaim } from "@kubernetes/client-node";
import { checkModes } from "../../backends/backend-type.ts";
import type { Backend, Volume } from "../../backends/backend.ts";
import type { ParsedClass } from "../../backends/class-config.ts";
import { isSpellingOf, Parameters } from "../../backends/shared/parameters.ts";
import { asFailure, Failure, invalid } from "../../base/failure.ts";
import { formatQuantity } from "../../base/quantity.ts";
import { excerpt } from "../../base/text.ts";
import { backendRefOf } from "../../cluster/endpoints.ts";
import { isFailure } from "../../cluster/findings.ts";
import type { Ownership } from "../../cluster/standings.ts";
import { listAll, type ClusterView } from "../../cluster/view.ts";
import { CLAIMS, named, PVS } from "../../kube/resources.ts";
import type { Claim } from "../../records/claim.ts";
import { claimKeyOf, importedPVName, type PV } from "../../records/pv.ts";
import type { StorageClass } from "../../records/storage-class.ts";
import { readStandings } from "../audit/ownership.ts";
import { findVolume } from "./lookup.ts";
import { buildImportedPV } from "./new-pv.ts";

export interface ImportRequest {
  /** An id or a name. */
  volume: string;
  className: string;
  /** `namespace/name` */
  claim: string;
  fsType?: string;
  volumeMode?: string;
  accessMode?: string;
}

export interface Plan {
  backend: Backend;
  volume: Volume;
  ownership: Ownership;
  pvName: string;
  pv: V1PersistentVolume;
  /** The class's mount options that the PV does not get. */
  leftOut: readonly string[];
  /** An earlier run created the PV. */
  hasPV: boolean;
  /** Absent when the claim exists. */
  newClaim?: V1PersistentVolumeClaim;
}

export type UsableClass = StorageClass & { config: ParsedClass };

export function requireClass(view: ClusterView, className: string): UsableClass {
  const storageClass = view.ownClassOf({ className });
  if (!storageClass) {
    const names = view.ownClasses.map(({ name }) => name).sort();
    throw invalid(
      `${view.names.provisioner} has no StorageClass named "${excerpt(className, 80)}"`,
      names.length > 0 ? `Set --class to one of: ${excerpt(names.join(", "))}.` : "Create one for the back end.",
    );
  }
  const { config } = storageClass;
  if (isFailure(config)) throw config;
  if (view.serversOf(config).length > 1) {
    throw invalid(
      `StorageClass ${className} spans several servers of its Secret`,
      "Import with a class whose parameters name the volume's server.",
    );
  }
  return { ...storageClass, config };
}

export async function planImport(view: ClusterView, storageClass: UsableClass, request: ImportRequest): Promise<Plan> {
  const { config } = storageClass;
  const fsType = fsTypeFor(view, storageClass, request);
  const backendRef = backendRefOf(config);
  const backend = await view.open(backendRef);
  const volume = await findVolume(view, backendRef, backend, request.volume);
  const ownership = (await readStandings(view)).ownershipOf(volume);
  const claim = view.claims.get(request.claim);
  const pvName = claim?.volumeName ?? importedPVName(volume.id);
  const [namespace = "", name = ""] = request.claim.split("/");

  const begun = ownership.is === "referenced" && isBegun(ownership.volumes, volume, request.claim, claim);
  if (!begun) await requireFree(view, backend, volume, ownership, request.claim);
  if (!begun) requireUnserved(view, claim, pvName);
  const earlier = begun ? await view.client.get<V1PersistentVolume>({ resource: PVS, name: pvName }) : undefined;
  const { volumeMode, accessModes } = modesFor(config, request, await specOf(view, claim), earlier);
  const terms = { name: pvName, claimKey: request.claim, storageClass, fsType, volumeMode, accessModes };
  const { pv: built, leftOut, misfit: unfit } = await buildImportedPV(view, { backendRef, backend, volume }, terms);
  const pv = earlier ?? built;
  if (earlier) requireSameTerms(earlier, request);
  else if (unfit) throw unfit.with({ fix: "Import it with a class and an access mode that the volume fits." });
  else if (claim) requireFit(claim, storageClass, volume);

  const resources = { requests: { storage: pv.spec?.capacity?.storage ?? "" } };
  const spec = { storageClassName: storageClass.name, volumeName: pvName, volumeMode, accessModes, resources };
  const newClaim = claim ? undefined : { metadata: { namespace, name }, spec };
  return { backend, volume, ownership, pvName, pv, leftOut, hasPV: earlier !== undefined, newClaim };
}

/** The back end judges --fs-type as it would a class's. */
function fsTypeFor(view: ClusterView, { config, parameters }: UsableClass, request: ImportRequest): string | undefined {
  const { fsType, volumeMode } = request;
  if (fsType === undefined) return undefined;
  if (!config.fsType || volumeMode === "Block") {
    throw invalid(
      `--fs-type does not apply to a ${config.fsType ? "raw block" : "shared file"} volume`,
      "Leave it out.",
    );
  }
  const others = Object.entries(parameters).filter(([name]) => !isSpellingOf(name.trim(), "fsType"));
  try {
    const changed = new Parameters({ ...Object.fromEntries(others), fsType });
    return config.backendType.parseParameters(changed, view.namespace).fsType;
  } catch (error) {
    throw invalid(`--fs-type is "${excerpt(fsType, 80)}"`, asFailure(error).fix.replace(/ Parameters cannot.*/, ""));
  }
}

/** Whether the volume's one PV is what an earlier run of this very import created. */
function isBegun([pv, other]: readonly [PV, ...PV[]], volume: Volume, key: string, claim?: Claim): boolean {
  const { details } = pv;
  if (other || pv.deleting || !details?.ours || claimKeyOf(details) !== key) return false;
  const isImported = pv.name === importedPVName(volume.id) || details.provenance.acceptedBy !== undefined;
  const isPaired = (details.claim?.uid ?? claim?.uid) === claim?.uid;
  return isImported && isPaired && !claim?.deleting && pv.name === (claim?.volumeName ?? importedPVName(volume.id));
}

const inUse = (cause: string, fix: string): Failure => new Failure("InUse", cause, { fix });

export function isSnapshot(id: string): Failure {
  return inUse(
    `disk ${id} is a snapshot, which a pod would change and its VolumeSnapshot's deletion would destroy`,
    "Restore it instead: create a claim whose dataSource is its VolumeSnapshot.",
  );
}

async function requireFree(
  view: ClusterView,
  { attacher }: Backend,
  { id }: Volume,
  ownership: Ownership,
  claimKey: string,
): Promise<void> {
  if (ownership.is === "referenced") {
    const [{ name }] = ownership.volumes;
    throw inUse(
      `PV ${ownership.volumes.map((pv) => pv.name).join(" and ")} already has volume ${id}`,
      `Use that PV. Or, once nothing uses it, set its reclaim policy to Retain and delete it. See stowage explain pv/${name}`,
    );
  }
  if (ownership.is === "snapshot") throw isSnapshot(id);
  if (ownership.is === "in-progress") throw inUse(`volume ${id} is busy: ${ownership.why}`, "Let that finish.");
  if ("claim" in ownership && ownership.claim.key !== claimKey) {
    const { key } = ownership.claim;
    throw inUse(`volume ${id} belongs to claim ${key}`, `Import it with --claim ${key}, or delete that claim first.`);
  }
  // A disk that a VM holds may be that machine's own, or in use by another cluster.
  const holders = ownership.is === "lost-pv" ? [] : ((await attacher?.holders(id, view.call)) ?? []);
  if (holders.length > 0) {
    const machines = holders.map(({ name, status }) => `VM ${excerpt(name, 80)} (${status})`).join(" and ");
    throw inUse(`disk ${id} is attached to ${machines}`, "Stop what uses it there, and detach it.");
  }
}

function requireUnserved(view: ClusterView, claim: Claim | undefined, pvName: string): void {
  const another = "Name a claim that does not exist yet.";
  if (claim?.deleting) throw inUse(`claim ${claim.key} is being deleted`, `Let that finish. Or: ${another}`);
  if (view.pvs.get(pvName)) {
    throw claim?.volumeName
      ? inUse(`claim ${claim.key} already has PV ${pvName}`, another)
      : inUse(`a PV named ${pvName} exists, and has another volume`, "Set its reclaim policy to Retain and delete it.");
  }
  if (claim?.intent) throw inUse(`a new volume is being made for claim ${claim.key}`, another);
}

function requireFit(claim: Claim, { name }: StorageClass, { bytes }: Volume): void {
  if (claim.className !== name) throw misfit(claim.key, `storageClassName "${claim.className ?? ""}"`);
  if (claim.bytes > bytes) throw misfit(claim.key, `more than the volume's ${formatQuantity(bytes)}`);
}

function misfit(claimKey: string, wish: string): Failure {
  return new Failure("Conflict", `claim ${claimKey} exists, and asks for ${wish}`, {
    fix: "Delete the claim; the import then creates one that fits.",
  });
}

export async function specOf(
  { client }: ClusterView,
  claim: Claim | undefined,
): Promise<V1PersistentVolumeClaim["spec"]> {
  if (!claim) return undefined;
  const target = { resource: CLAIMS, namespace: claim.namespace };
  return (await listAll<V1PersistentVolumeClaim>(client, target, named(claim.name)))[0]?.spec;
}

function modesFor(
  { backendType }: ParsedClass,
  request: ImportRequest,
  asked: V1PersistentVolumeClaim["spec"],
  earlier: V1PersistentVolume | undefined,
): { volumeMode: string; accessModes: string[] } {
  const settled = asked ?? earlier?.spec;
  const volumeMode = request.volumeMode ?? settled?.volumeMode ?? "Filesystem";
  const usual = backendType.access.isSharedFileSystem ? "ReadWriteMany" : "ReadWriteOnce";
  const accessModes = request.accessMode ? [request.accessMode] : (settled?.accessModes ?? [usual]);
  if (asked && asked.volumeMode !== volumeMode) throw misfit(request.claim, `volumeMode ${asked.volumeMode}`);
  const missing = asked?.accessModes?.find((mode) => !accessModes.includes(mode));
  if (missing) throw misfit(request.claim, `access mode ${missing}`);
  if (asked?.selector && !asked.volumeName) throw misfit(request.claim, "a PV with certain labels");
  const unserved = checkModes(backendType, volumeMode, accessModes);
  if (unserved) throw unserved.with({ fix: unserved.fix.replace("Recreate the claim", "Import it") });
  return { volumeMode, accessModes };
}

export function fsTypeOf({ spec }: V1PersistentVolume): string | undefined {
  return (spec?.csi ?? spec?.iscsi)?.fsType;
}

/** A PV's source cannot be edited, so a repeat with other flags must not pass for a correction. */
function requireSameTerms(pv: V1PersistentVolume, request: ImportRequest): void {
  const { storageClassName, volumeMode, accessModes = [] } = pv.spec ?? {};
  const [difference] = [
    storageClassName !== request.className && `class ${storageClassName}`,
    (request.volumeMode ?? volumeMode) !== volumeMode && `volumeMode ${volumeMode}`,
    (request.fsType ?? fsTypeOf(pv)) !== fsTypeOf(pv) && `file system ${fsTypeOf(pv) ?? "none"}`,
    request.accessMode && !accessModes.includes(request.accessMode) && `access mode ${accessModes.join(" and ")}`,
  ].filter(Boolean);
  if (!difference) return;
  throw new Failure("Conflict", `the volume was imported with ${difference}, which cannot be edited`, {
    fix: `Check that PV ${pv.metadata?.name} has reclaim policy Retain, delete claim ${request.claim} and that PV, and import it again.`,
  });
}
