// How a node reaches a volume. Code outside this folder goes by an `AccessMethod`'s traits, and never by its kind.
import type { V1PersistentVolumeSpec } from "@kubernetes/client-node";
import type { Failure } from "../base/failure.ts";

export interface Chap {
  username: string;
  password: string;
}

export interface IscsiAccess {
  kind: "iscsi";
  portals: readonly string[];
  iqn: string;
  lun: number;
  chap?: Chap;
}

export interface GlusterAccess {
  kind: "gluster";
  volume: string;
  servers: readonly string[];
}

/** What a back end says of the way to one volume. */
export type Access = IscsiAccess | GlusterAccess | { kind: "disk" };

/** The fields of a PV that decide how its volume is mounted. */
export interface MountTerms {
  accessModes: readonly string[];
  volumeMode: string;
  fsType?: string;
  mountOptions?: readonly string[];
}

/** What a PV's source is built from, besides the volume's own `Access`. */
export interface SourceTerms extends MountTerms {
  volumeId: string;
  backend: string;
  storageNamespace: string;
  /** Throws if the deployment has no name that a CSI driver can have. */
  csiDriver(): string;
}

/** A PV that lets several nodes use its volume, and does not keep them from writing to it. */
export interface UnsafeSharing {
  failure: Failure;
  /** The mount options that would make it safe. Absent if only its owner can tell whether it is meant to be written. */
  mountOptions?: string[];
}

/** The part of an expansion that is left for the node once the back end has grown the volume. */
export interface NodeExpansion {
  /** Who does it, as the subject of a sentence. */
  doneBy: string;
  /** What an operator runs on the node instead, where no node plugin does it. Absent if the volume needs the plugin. */
  manualSteps?(pvName: string): string;
}

export interface AccessMethod<A extends Access = Access> {
  /** Its PVs are CSI PVs, which only the node plugin can mount. */
  readonly needsNodePlugin: boolean;
  /** The back end plugs the volume into the node's VM, and so knows which nodes have it. Other volumes go by network. */
  readonly isHotPlugged: boolean;
  /** The back end serves the file system itself, so any number of nodes can write to it. */
  readonly isSharedFileSystem: boolean;
  /** The node logs in with its iSCSI initiator, and the volume may have a CHAP Secret. */
  readonly needsInitiator: boolean;
  /** Absent if a volume has its new size on every node as soon as the back end has grown it. */
  readonly nodeExpansion?: NodeExpansion;

  /** The PV's source, and its mount options. */
  pvSource(access: A, terms: SourceTerms): V1PersistentVolumeSpec;
  /** The name by which PVs and Nodes refer to the volume, if that is not its id. */
  reference?(access: A): string;
  /** The same name, as a PV's source gives it. `undefined` for a PV that is reached in another way. */
  referenceIn?(spec: V1PersistentVolumeSpec): string | undefined;
  /** What the node plugin needs to know of the volume besides its id. */
  volumeAttributes?(access: A, backend: string): Record<string, string>;
  /** Why a new, empty volume with these access modes would be of no use, if it would. */
  checkNewVolume?(accessModes: readonly string[], volumeMode: string): Failure | undefined;
  /** Present where Kubernetes attaches the volume without Stowage, which therefore cannot refuse a second node. */
  checkSharing?(pvName: string, terms: MountTerms): UnsafeSharing | undefined;
}
