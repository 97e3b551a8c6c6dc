import type * as k8s from "@kubernetes/client-node";
import type { BackendType } from "../backends/backend-type.ts";
import type { Volume } from "../backends/backend.ts";
import type { ParsedClass } from "../backends/class-config.ts";
import { Failure } from "../base/failure.ts";
import type { Names } from "../config/names.ts";
import type { KubeClient } from "../kube/client.ts";
import { readLease, type Lease } from "../kube/lease.ts";
import { keyOf, type Stored } from "../kube/objects.ts";
import {
  ATTACHMENTS,
  CLAIMS,
  CLASSES,
  CONFIG_MAPS,
  ENDPOINTS,
  LEASES,
  named,
  NODES,
  PVS,
  SECRETS,
} from "../kube/resources.ts";
import { WatchCache } from "../kube/watch-cache.ts";
import { readAllowlist, type Allowlist } from "../records/allowlist.ts";
import { readAttachment, type Attachment } from "../records/attachment.ts";
import { readClaim, type Claim } from "../records/claim.ts";
import { KEYS } from "../records/keys.ts";
import { readLegacyLock, type LegacyLock } from "../records/legacy.ts";
import { readNode, type Node } from "../records/node.ts";
import { iscsiTarget, readPV, type PV } from "../records/pv.ts";
import { readSecret, type Secret } from "../records/secret.ts";
import { readStorageClass, type StorageClass } from "../records/storage-class.ts";

/** One deployment of Stowage. */
export interface Deployment {
  names: Names;
  /** The storage namespace. */
  namespace: string;
  backendTypes: readonly BackendType[];
}

type Lookup<T> = (value: string) => readonly T[];

/** The cluster as one deployment sees it. Decisions read it; nothing in it starts until a cache is run or loaded. */
export class Cluster implements Deployment {
  readonly names: Names;
  readonly namespace: string;
  readonly backendTypes: readonly BackendType[];

  readonly claims: WatchCache<k8s.V1PersistentVolumeClaim, Claim>;
  readonly pvs: WatchCache<k8s.V1PersistentVolume, PV>;
  readonly classes: WatchCache<k8s.V1StorageClass, StorageClass>;
  readonly nodes: WatchCache<k8s.V1Node, Node>;
  readonly attachments: WatchCache<k8s.V1VolumeAttachment, Attachment>;
  /** Those of the storage namespace. */
  readonly secrets: WatchCache<k8s.V1Secret, Secret>;
  readonly allowlists: WatchCache<k8s.V1ConfigMap, Allowlist>;
  /** Those of every Stowage in the cluster. */
  readonly leases: WatchCache<k8s.V1Lease, Lease>;
  readonly legacyLocks: WatchCache<k8s.V1Endpoints, LegacyLock>;

  readonly volumesWithId: Lookup<PV>;
  /** PVs that record no id, such as hand-written ones, by what they connect to. */
  readonly anonymousVolumesAt: Lookup<PV>;
  readonly attachmentsOfPV: Lookup<Attachment>;
  readonly attachmentsWithId: Lookup<Attachment>;
  readonly nodesOnMachine: Lookup<Node>;
  readonly isGidTaken: (gid: number) => boolean;

  constructor(client: KubeClient, { names, namespace, backendTypes }: Deployment) {
    this.names = names;
    this.namespace = namespace;
    this.backendTypes = backendTypes;

    this.claims = new WatchCache(client, { resource: CLAIMS, read: (raw) => readClaim(raw, names) });
    this.pvs = new WatchCache(client, { resource: PVS, read: (raw) => readPV(raw, names) });
    this.classes = new WatchCache(client, {
      resource: CLASSES,
      read: (raw) => readStorageClass(raw, backendTypes, namespace),
    });
    this.nodes = new WatchCache(client, { resource: NODES, read: readNode });
    this.attachments = new WatchCache(client, { resource: ATTACHMENTS, read: readAttachment });
    this.secrets = new WatchCache(client, { resource: SECRETS, namespace, read: (raw) => readSecret(raw, names) });
    this.allowlists = new WatchCache(client, {
      resource: CONFIG_MAPS,
      namespace,
      query: named(names.allowlist),
      read: readAllowlist,
    });
    this.leases = new WatchCache(client, {
      resource: LEASES,
      query: { labelSelector: KEYS.nameHash },
      read: readLease,
    });
    // Only our own namespace counts: otherwise any tenant could halt provisioning with a look-alike lock.
    const legacyLock = { resource: ENDPOINTS, namespace, query: named(names.legacyLock), read: readLegacyLock };
    this.legacyLocks = new WatchCache(client, legacyLock);

    this.volumesWithId = this.pvs.index((volume) => volume.volumeId);
    this.anonymousVolumesAt = this.pvs.index((volume) => (volume.volumeId ? undefined : volume.target));
    this.attachmentsOfPV = this.attachments.index((attachment) => attachment.volumeName);
    this.attachmentsWithId = this.attachments.index((attachment) => attachment.record?.volumeId);
    this.nodesOnMachine = this.nodes.index((node) => node.machineId);
    const volumesWithGid = this.pvs.index((volume) => volume.details?.gid);
    const intentsWithGid = this.claims.index((claim) => claim.intent?.parsed?.gid);
    this.isGidTaken = (gid) => volumesWithGid(gid).length + intentsWithGid(gid).length > 0;
  }

  get caches(): Pick<
    WatchCache<unknown, Stored>,
    "run" | "load" | "synced" | "failure" | "firstAnswer" | "silentSeconds" | "source"
  >[] {
    const { leases, claims, pvs, classes, secrets, allowlists, nodes, attachments, legacyLocks } = this;
    return [leases, claims, pvs, classes, secrets, allowlists, nodes, attachments, legacyLocks];
  }

  get allowlist(): Allowlist | undefined {
    return this.allowlists.get(keyOf({ namespace: this.namespace, name: this.names.allowlist }));
  }

  backendTypeNamed(name: string): BackendType | undefined {
    return this.backendTypes.find((backendType) => backendType.name === name);
  }

  requireBackendType(name: string): BackendType {
    const backendType = this.backendTypeNamed(name);
    if (backendType) return backendType;
    throw new Failure("NotOwned", `this release has no back end named ${name}`, { fix: "Upgrade Stowage." });
  }

  /** The PVs that refer to a back end's volume, by its id or by what they connect to. */
  volumesUsing({ id, name, access }: Volume): PV[] {
    return [
      ...this.volumesWithId(id),
      ...this.anonymousVolumesAt(access.kind === "iscsi" ? iscsiTarget(access) : name),
    ];
  }

  /** The attachments of a back end's volume, through any of its PVs or by their own record. */
  attachmentsUsing(volumeId: string): Attachment[] {
    const throughVolumes = this.volumesWithId(volumeId).flatMap(({ name }) => this.attachmentsOfPV(name));
    return [...throughVolumes, ...this.attachmentsWithId(volumeId)];
  }

  /** The classes that name us. */
  get ownClasses(): StorageClass[] {
    return [...this.classes.values()].filter(({ provisioner }) => provisioner === this.names.provisioner);
  }

  /** Those of our classes whose parameters are valid. */
  get usableClasses(): (StorageClass & { config: ParsedClass })[] {
    return this.ownClasses.flatMap(({ config, ...rest }) => (config instanceof Failure ? [] : { ...rest, config }));
  }

  /** The claim's class, if it names us. */
  ownClassOf({ className }: { className?: string }): StorageClass | undefined {
    const storageClass = this.classes.get(className ?? "");
    return storageClass?.provisioner === this.names.provisioner ? storageClass : undefined;
  }
}
