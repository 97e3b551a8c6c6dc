// What a back end declares about itself. Code outside this folder goes by these traits, and never by a name.
import type { V1PersistentVolumeSpec } from "@kubernetes/client-node";
import type { AccessMethod } from "../access/access.ts";
import { ONE_NODE_INSTEAD, READER, type AccessMode } from "../access/modes.ts";
import { invalid, type Failure } from "../base/failure.ts";
import type { Backend, SnapshotSettings } from "./backend.ts";
import type { ReplacedDriver } from "./replaced-driver.ts";
import type { RejectionLog } from "./shared/login.ts";
import type { Parameters } from "./shared/parameters.ts";

export interface SecretName {
  namespace: string;
  name: string;
}

/** Where a back end is, and which Secret opens it. It holds nothing secret. */
export interface Endpoint {
  /** Absent when the Secret holds the address. */
  url?: string;
  /** The user, or which of a Secret's several logins to take. */
  user?: string;
  /** Absent when the back end takes no login. */
  secret?: SecretName;
}

/** A Secret's keys and their decoded values, exactly as stored. */
export type Credentials = Readonly<Record<string, string>>;

/** A StorageClass's parameters, checked. Only the back end that made `settings` looks inside them. */
export interface ClassConfig<Settings = unknown> {
  endpoint: Endpoint;
  /** The file system for a block device; absent for a shared file volume. */
  fsType?: string;
  /** Present when each volume gets a group id of its own. */
  gidRange?: { min: number; max: number };
  settings: Settings;
}

export interface PVSource {
  name: string;
  annotations: Readonly<Record<string, string>>;
  spec: V1PersistentVolumeSpec;
}

/** What a PV of a driver that Stowage replaces says about its volume. */
export interface LegacyVolume {
  /** Names that driver in `stowage migrate`, and is stored on the PV that replaces this one. */
  origin: string;
  /** As `parseId` gives it. Absent when the PV does not record it. */
  id?: string;
  /** The id as the PV spells it, which is how kubelet lists it. */
  handle?: string;
  /** What to do about a missing id. */
  missingIdFix?: string;
  /** The name that the volume must have. Absent when the PV's source is proof enough. */
  name?: string;
  /** The class parameters that the PV recorded. They are used only if a class of ours has named the same endpoint. */
  parameters?: Record<string, string>;
  /** Its CHAP Secret, in the claim's namespace. */
  chapSecret?: SecretName;
  fsType?: string;
  readOnly?: boolean;
  /** The CSI driver to which Kubernetes routes this in-tree PV. */
  routedTo?: string;
}

/** How `stowage csi`, which has neither classes nor Secrets, is pointed at a back end. */
export interface Variables {
  /** Each variable's name, and what it is for. Setting the first selects the back end. */
  readonly help: Readonly<Record<string, string>>;
  /** `values` holds those that are set, as typed. `parameters` are what a class would say of the connection. */
  read(
    values: Readonly<Record<string, string>>,
    secret: SecretName,
  ): { endpoint: Endpoint; credentials: Credentials; parameters: Record<string, string> };
}

export interface SnapshotTraits {
  /** A volume cannot be deleted while it has one. */
  dependOnSource: boolean;
  /** Like `BackendType.parseId`. */
  parseId(text: string): string | undefined;
  /** Absent if a VolumeSnapshotClass can ask for nothing. */
  parameters?: { names: readonly string[]; parse(parameters: Parameters): SnapshotSettings };
}

/** The class parameter that a VolumeAttributesClass can override, and change on a volume that exists. */
export interface AttributeTraits<Settings = unknown> {
  parameter: string;
  /** With no value, the settings say nothing of that parameter. */
  override(settings: Settings, value: string | undefined): Settings;
}

export interface BackendType<Settings = unknown> {
  /** The value of the `backend` parameter. */
  readonly name: string;
  /** Every class parameter that it takes, aliases included, as the manual spells them. */
  readonly parameters: readonly string[];
  /** Parameters that select this back end when a class has no `backend`. */
  readonly impliedBy: readonly string[];
  /** Parameters that say where credentials come from and go. Under Nomad, a volume may not set them. */
  readonly connectionParameters: readonly string[];
  /** The keys that its credentials Secret needs. */
  readonly secretKeys: readonly string[];
  /** The provisioners that it takes over from. Given both, Kubernetes routes the in-tree plugin to the CSI driver. */
  readonly replaces: { csiDriver?: string; inTreePlugin?: string; others?: RegExp };
  readonly replacedDriver: ReplacedDriver;
  /** The annotations by which a claim can ask for something. */
  readonly claimAnnotations?: readonly string[];
  /** A Secret that has this key alone is no credential. It only says which login of the default Secret to take. */
  readonly loginSelector?: string;
  /** The Node label that Kubernetes' own zone keys stand for in a class of the in-tree plugin, if it is another. */
  readonly inTreeZoneLabel?: string;
  /** Absent when `stowage csi` cannot serve it. */
  readonly variables?: Variables;

  readonly access: AccessMethod;
  /** By volume mode. A back end with no raw block volumes has none for `Block`. */
  readonly accessModes: Readonly<Record<"Filesystem" | "Block", readonly AccessMode[]>>;
  /** Sizes are multiples of this many bytes. */
  readonly sizeUnit: number;
  readonly defaultFsType?: string;
  /** Its volumes can be marked as retained, or as another deployment's: it has `Backend.setOwner`. */
  readonly holdsMarks?: boolean;
  /** What it does for snapshots and clones, or why it does nothing and what to do instead. */
  readonly snapshots: SnapshotTraits | Failure;
  /** Present if it has `Backend.modifier`. */
  readonly attribute?: AttributeTraits<Settings>;

  /** The one spelling of a volume's id; `undefined` for text that this back end could not have issued. */
  parseId(text: string): string | undefined;

  /** `undefined` for a PV of none of the drivers that it replaces. It sees every PV in the cluster, and never throws. */
  readLegacyPV(pv: PVSource): LegacyVolume | undefined;

  /** Reads only the `connectionParameters`, so that a class's existing volumes do not depend on its others. */
  readEndpoint(parameters: Parameters, storageNamespace: string): Endpoint;

  /** The `Endpoint.user` of each server in a Secret, if it has several and a class that names none spans them all. */
  serversIn?(credentials: Credentials): string[] | undefined;

  /** What the same parameters mean in a class of the in-tree plugin. */
  forInTreeClass?(settings: Settings): Settings;

  /** Checks the values. Unknown names have been refused already. Secrets default to `storageNamespace`. */
  parseParameters(parameters: Parameters, storageNamespace: string): ClassConfig<Settings>;

  /** Cheap, and makes no request: connections, logins and limits are pooled behind it. Rejects unusable keys. */
  open(endpoint: Endpoint, credentials: Credentials, rejections?: RejectionLog): Promise<Backend<Settings>>;

  /** Ends every login, before the process exits. */
  close?(): Promise<void>;
}

export interface BackendContext {
  /** The operator's name for this cluster, which a back end may note on what it makes. */
  clusterName?: string;
  /** Counts one request. `operation` has few values, such as `GET /blockvolumes/:id`; `result` is a status or code. */
  observe(backend: string, operation: string, result: string, seconds: number): void;
}

/** Throws for a back end that has none. */
export function snapshotsOf({ snapshots }: Backend): NonNullable<Backend["snapshots"]> {
  if (snapshots) return snapshots;
  throw invalid("this back end has no snapshots", "Copy the files instead.");
}

/** Throws for a back end that has none. */
export function modifierOf({ modifier }: Backend): NonNullable<Backend["modifier"]> {
  if (modifier) return modifier;
  throw invalid("this back end can change nothing but a volume's size", "Copy the data to a claim of another class.");
}

export function accessModesOf({ accessModes }: BackendType, volumeMode: string | undefined): readonly string[] {
  return volumeMode === "Block" ? accessModes.Block : accessModes.Filesystem;
}

/** Why a back end's volumes cannot be used in this way, if they cannot. */
export function checkModes(type: BackendType, volumeMode: string, wanted: readonly string[]): Failure | undefined {
  const served = accessModesOf(type, volumeMode);
  if (served.length === 0) {
    return invalid(
      `volumeMode ${volumeMode} is not supported by the ${type.name} back end`,
      "Recreate the claim with volumeMode Filesystem, or with a class of block volumes.",
    );
  }
  const refused = wanted.find((mode) => !served.includes(mode));
  if (!refused) return checkReaders(type, wanted);
  const raw = accessModesOf(type, "Block").includes(refused) ? ", with volumeMode Block" : "";
  const isOnlyForFiles = accessModesOf(type, "Filesystem").includes(refused);
  const limit = raw ? " for a file system" : isOnlyForFiles ? " for a raw block volume" : "";
  const fix = `Recreate the claim with ${served.filter((mode) => mode !== READER).join(" or ")}${raw}, or with a class of shared file volumes.`;
  return invalid(
    `access mode ${refused} is not supported by the ${type.name} back end${limit}`,
    refused === READER ? `${fix} ${ONE_NODE_INSTEAD}` : fix,
  );
}

/** Any mode that ends in Many lets Kubernetes use a volume on several nodes, whatever the other modes say. */
function checkReaders({ access }: BackendType, wanted: readonly string[]): Failure | undefined {
  const writer = wanted.find((mode) => mode !== READER);
  if (access.isSharedFileSystem || !writer || !wanted.includes(READER) || wanted.includes("ReadWriteMany"))
    return undefined;
  return invalid(
    `with both ${writer} and ${READER}, Kubernetes would let several nodes write to the volume at once, which corrupts it`,
    `Recreate the claim with ${writer} alone, or with a class of shared file volumes.`,
  );
}

export function typeReplacing(types: readonly BackendType[], provisioner: string): BackendType | undefined {
  return types.find(
    ({ replaces: { csiDriver, inTreePlugin, others } }) =>
      provisioner === csiDriver || provisioner === inTreePlugin || others?.test(provisioner),
  );
}

/** The name that Kubernetes asks to serve a provisioner's classes and PVs. */
export function routedName(types: readonly BackendType[], provisioner: string): string {
  return types.find(({ replaces }) => replaces.inTreePlugin === provisioner)?.replaces.csiDriver ?? provisioner;
}
