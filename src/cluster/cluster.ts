import type * as k8s from "@kubernetes/client-node";
import type { AccessMethod } from "../access/access.ts";
import type { BackendType } from "../backends/backend-type.ts";
import type { Attacher } from "../backends/backend.ts";
import type { ClassLocation, ParsedClass } from "../backends/class-config.ts";
import { UNINTERRUPTED } from "../base/async.ts";
import { Failure } from "../base/failure.ts";
import { ownerTag, type Names } from "../config/names.ts";
import type { KubeClient, RequestOptions } from "../kube/client.ts";
import { readLease, type Lease } from "../kube/lease.ts";
import { keyOf, type Stored } from "../kube/objects.ts";
import { OptionalApi } from "../kube/optional-api.ts";
import {
  ATTACHMENTS,
  ATTRIBUTES_CLASSES,
  CLAIMS,
  CLASSES,
  CONFIG_MAPS,
  ENDPOINTS,
  GROUP_CONTENTS,
  LEASES,
  named,
  NODES,
  PVS,
  SECRETS,
  SNAPSHOT_CONTENTS,
  SNAPSHOTS,
} from "../kube/resources.ts";
import { WatchCache } from "../kube/watch-cache.ts";
import { readAllowlist, type Allowlist } from "../records/allowlist.ts";
import { readAttachment, type Attachment } from "../records/attachment.ts";
import { readAttributesClass, type AttributesClass } from "../records/attributes.ts";
import { readClaim, sourceKeyOf, type Claim } from "../records/claim.ts";
import { readGroupContent, type GroupContent, type RawGroupContent } from "../records/group-snapshot.ts";
import { KEYS } from "../records/keys.ts";
import { readLegacyLock, sidecarLeaseNames, type LegacyLock } from "../records/legacy.ts";
import { readNode, referencesInUse, type Node } from "../records/node.ts";
import { readPV, type PV } from "../records/pv.ts";
import { canonicalId } from "../records/references.ts";
import { readSecret, type Secret } from "../records/secret.ts";
import {
  readContent,
  readSnapshot,
  type RawContent,
  type RawSnapshot,
  type SnapshotContent,
  type VolumeSnapshot,
} from "../records/snapshot.ts";
import { readStorageClass, type StorageClass } from "../records/storage-class.ts";
import { MigratedDisks } from "./migrated-disks.ts";
import { CLUSTER_ANCHOR } from "./permissions.ts";

/** One deployment of Stowage. */
export interface Deployment {
  names: Names;
  /** The storage namespace. */
  namespace: string;
  backendTypes: readonly BackendType[];
  /** `KEEP_DELETED_FOR`. Only the controller knows it. */
  keepSeconds?: number;
}

type Lookup<T> = (value: string) => readonly T[];

/** The cluster as one deployment sees it. Decisions read it; nothing in it starts until a cache is run or loaded. */
export class Cluster implements Deployment {
  readonly names: Names;
  readonly namespace: string;
  readonly backendTypes: readonly BackendType[];
  readonly keepSeconds?: number;
  /** Our CSI driver's name, if it is that of a driver which Stowage replaces. */
  readonly replacedDriver?: string;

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
  /** Those of the replaced driver's sidecars, in any namespace. A watch can select only one name. */
  readonly sidecarLeases: readonly WatchCache<k8s.V1Lease, Lease>[];
  readonly snapshots: WatchCache<RawSnapshot, VolumeSnapshot>;
  readonly contents: WatchCache<RawContent, SnapshotContent>;
  readonly migratedDisks: MigratedDisks;
  /** The two caches of snapshots. A cluster need not serve that API, so no other work waits for them. */
  readonly snapshotApi: OptionalApi<Cluster["caches"][number]>;
  readonly groupContents: WatchCache<RawGroupContent, GroupContent>;
  readonly groupApi: OptionalApi;
  readonly attributesClasses: WatchCache<k8s.V1VolumeAttributesClass, AttributesClass>;
  /** Kubernetes serves it by default from 1.34. Only the claims that name such a class wait for it. */
  readonly attributesApi: OptionalApi<Cluster["caches"][number]>;

  /** By `sourceKey`: the claims that are not bound yet. */
  readonly claimsCopying: Lookup<Claim>;
  readonly contentsWithHandle: Lookup<SnapshotContent>;
  /** By the id of the volume that they are snapshots of. */
  readonly contentsOfVolume: Lookup<SnapshotContent>;
  /** By the key of their VolumeSnapshot. */
  readonly contentsNaming: Lookup<SnapshotContent>;
  readonly attachmentsOfPV: Lookup<Attachment>;
  /** By the volume id in their own record. */
  readonly attachmentsOfId: Lookup<Attachment>;
  /** By a reference in lower case: the Nodes that have it in `volumesInUse`. */
  readonly nodesListing: Lookup<Node>;
  readonly attachmentsOnNode: Lookup<Attachment>;
  /** By `spec.volumeName`, whether or not they are bound. */
  readonly claimsNaming: Lookup<Claim>;
  /** By claim key: the PVs that have a `reservation` for it. */
  readonly pvsReservedFor: Lookup<PV>;
  /** By claim key or PV name: the PVs that record a move of that claim, or from or to that PV. */
  readonly movesOf: Lookup<PV>;
  readonly isGidTaken: (gid: number) => boolean;

  readonly #client: KubeClient;
  readonly #pvsByReference: Lookup<PV>;
  readonly #nodesByMachine = new Map<Attacher["machineIdsOf"], Lookup<Node>>();
  #deletedEntries: Readonly<Record<string, string>> = {};
  #id?: string;

  constructor(client: KubeClient, { names, namespace, backendTypes, keepSeconds }: Deployment) {
    this.#client = client;
    this.names = names;
    this.namespace = namespace;
    this.backendTypes = backendTypes;
    this.keepSeconds = keepSeconds;

    const reader = { names, backendTypes };
    this.replacedDriver = backendTypes.some(({ replaces }) => replaces.csiDriver === names.csiDriver)
      ? names.csiDriver
      : undefined;
    this.claims = new WatchCache(client, { resource: CLAIMS, read: (raw) => readClaim(raw, reader) });
    this.pvs = new WatchCache(client, { resource: PVS, read: (raw) => readPV(raw, reader) });
    this.classes = new WatchCache(client, {
      resource: CLASSES,
      read: (raw) => readStorageClass(raw, backendTypes, namespace),
    });
    this.nodes = new WatchCache(client, { resource: NODES, read: readNode });
    this.attachments = new WatchCache(client, { resource: ATTACHMENTS, read: readAttachment });
    this.secrets = new WatchCache(client, { resource: SECRETS, namespace, read: (raw) => readSecret(raw, reader) });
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
    this.sidecarLeases = (this.replacedDriver ? sidecarLeaseNames(this.replacedDriver) : []).map(
      (name) => new WatchCache(client, { resource: LEASES, query: named(name), read: readLease }),
    );
    this.snapshots = new WatchCache(client, { resource: SNAPSHOTS, read: readSnapshot });
    this.contents = new WatchCache(client, { resource: SNAPSHOT_CONTENTS, read: readContent });
    this.migratedDisks = new MigratedDisks(client, backendTypes);
    this.snapshotApi = new OptionalApi(client, [this.snapshots, this.contents]);
    this.groupContents = new WatchCache(client, { resource: GROUP_CONTENTS, read: readGroupContent });
    this.groupApi = new OptionalApi(client, [this.groupContents], ["v1", "v1beta2", "v1beta1"]);
    this.attributesClasses = new WatchCache(client, { resource: ATTRIBUTES_CLASSES, read: readAttributesClass });
    this.attributesApi = new OptionalApi(client, [this.attributesClasses], ["v1", "v1beta1"]);

    this.claimsCopying = this.claims.index((claim) => [sourceKeyOf(claim)]);
    this.contentsWithHandle = this.contents.index(({ handle }) => [handle]);
    this.contentsOfVolume = this.contents.index((content) => [this.sourceIdOf(content)]);
    this.contentsNaming = this.contents.index(({ snapshot }) => [keyOf(snapshot)]);
    this.#pvsByReference = this.pvs.index(({ references }) => references);
    this.attachmentsOfId = this.attachments.index(({ record }) => [record?.volumeId]);
    this.nodesListing = this.nodes.index(referencesInUse);
    this.attachmentsOfPV = this.attachments.index(({ volumeName }) => [volumeName]);
    this.attachmentsOnNode = this.attachments.index(({ nodeName }) => [nodeName]);
    this.claimsNaming = this.claims.index(({ volumeName }) => [volumeName]);
    this.pvsReservedFor = this.pvs.index(({ reservation }) => [reservation && keyOf(reservation.claim)]);
    this.movesOf = this.pvs.index(({ name, move }) => (move ? [name, keyOf(move.claim), move.target?.name] : []));
    const pvsWithGid = this.pvs.index(({ details }) => [details?.gid]);
    const intentsWithGid = this.claims.index(({ intent }) => [intent?.parsed?.gid]);
    this.isGidTaken = (gid) => pvsWithGid(gid).length + intentsWithGid(gid).length > 0;

    this.allowlists.subscribe(UNINTERRUPTED, (_, after, before) => {
      const deleted = Object.entries({ ...this.#deletedEntries, ...(before?.uid !== after?.uid && before?.texts) });
      this.#deletedEntries = Object.fromEntries(deleted.filter(([key]) => !after?.entries.has(key)));
    });
  }

  get caches(): Pick<
    WatchCache<unknown, Stored>,
    "run" | "load" | "synced" | "failure" | "firstAnswer" | "silentSeconds" | "source"
  >[] {
    const { leases, claims, pvs, classes, secrets, allowlists, nodes, attachments, legacyLocks } = this;
    return [...this.sidecarLeases, leases, claims, pvs, classes, secrets, allowlists, nodes, attachments, legacyLocks];
  }

  get allowlist(): Allowlist | undefined {
    return this.allowlists.get(keyOf({ namespace: this.namespace, name: this.names.allowlist }));
  }

  /** The entries of a deleted allowlist, as they were typed, that its successor does not have yet. */
  get deletedEntries(): Readonly<Record<string, string>> {
    return this.#deletedEntries;
  }

  get lease(): Lease | undefined {
    return this.leases.get(keyOf({ namespace: this.namespace, name: this.names.lease }));
  }

  /** Absent until the cluster is identified. */
  get ownerTag(): string | undefined {
    return this.#id && ownerTag(this.#id, this.names.provisioner);
  }

  async identify(options: RequestOptions): Promise<void> {
    this.#id = (await this.#client.get(CLUSTER_ANCHOR, options))?.metadata.uid;
  }

  /** The name under which a Stowage has run in this cluster with that owner tag, if one has. */
  provisionerWithTag(tag: string): string | undefined {
    if (tag === this.ownerTag) return this.names.provisioner;
    const names = Array.from(this.leases.values(), ({ annotations }) => annotations[KEYS.provisioner] ?? "");
    return names.find((name) => ownerTag(this.#id ?? "", name) === tag);
  }

  backendTypeNamed(name: string): BackendType | undefined {
    return this.backendTypes.find((backendType) => backendType.name === name);
  }

  /** How nodes reach the volumes of a back end. `undefined` for one that this release does not have. */
  accessOf({ backend }: { backend: string }): AccessMethod | undefined {
    return this.backendTypeNamed(backend)?.access;
  }

  requireBackendType(name: string): BackendType {
    const backendType = this.backendTypeNamed(name);
    if (backendType) return backendType;
    throw new Failure("NotOwned", `this release has no back end named ${name}`, { fix: "Upgrade Stowage." });
  }

  /** Whoever made them. `references` are those of records/references.ts. */
  pvsReferringTo(references: readonly string[]): PV[] {
    return [...new Set(references.flatMap(this.#pvsByReference))];
  }

  /** The Nodes that may run on a machine. Each kind of back end reads a Node in its own way, and so has its own index. */
  nodesOn({ machineIdsOf }: Attacher, machineId: string): readonly Node[] {
    const lookup = this.#nodesByMachine.get(machineIdsOf) ?? this.nodes.index(machineIdsOf);
    this.#nodesByMachine.set(machineIdsOf, lookup);
    return lookup(machineId);
  }

  /** The id of the volume that a content's snapshot is of, if the content says. */
  sourceIdOf({ record, volumeHandle }: SnapshotContent): string | undefined {
    return record?.sourceId ?? (volumeHandle && canonicalId(this.backendTypes, volumeHandle));
  }

  /** The classes that name us. */
  get ownClasses(): StorageClass[] {
    return [...this.classes.values()].filter(({ provisioner }) => provisioner === this.names.provisioner);
  }

  /** Those of our classes whose parameters are valid. */
  get usableClasses(): (StorageClass & { config: ParsedClass })[] {
    return this.ownClasses.flatMap(({ config, ...rest }) => (config instanceof Failure ? [] : { ...rest, config }));
  }

  /** A class once for each server that it spans. That is the class itself, unless its Secret names several. */
  serversOf<T extends ClassLocation>(location: T): T[] {
    const { backendType, endpoint } = location;
    const credentials = endpoint.secret && this.secrets.get(keyOf(endpoint.secret))?.credentials;
    const users = credentials && !endpoint.user ? backendType.serversIn?.(credentials) : undefined;
    return users?.map((user) => ({ ...location, endpoint: { ...endpoint, user } })) ?? [location];
  }

  /** The claim's class, if it names us. */
  ownClassOf({ className }: { className?: string }): StorageClass | undefined {
    const storageClass = this.classes.get(className ?? "");
    return storageClass?.provisioner === this.names.provisioner ? storageClass : undefined;
  }
}
