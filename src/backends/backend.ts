// The port: what an opened back end does. Everything here throws `Failure`, or the signal's reason once it fires.
// backend-type.ts has what is known of a back end without opening it.
import type { Access } from "../access/access.ts";
import type { Failure } from "../base/failure.ts";

/** The mark that a volume carries in the back end, by which it is found again. */
export interface Owner {
  /** Eight hex digits that stand for the deployment. */
  tag: string;
  /** A UUID: the claim's uid, or one derived from a CSI volume's name. */
  uid: string;
}

/** The deployment that owns a volume now. A volume has this mark only once it was retained, imported or accepted. */
export interface CurrentOwner {
  tag: string;
  /** Its PV was deleted under policy Retain, so the volume is kept on purpose. */
  isRetained: boolean;
}

/** What the marks on a volume or a snapshot say. Backup tools copy marks, so a mark alone proves nothing. */
export interface Marked {
  /** Absent when Stowage did not make it. */
  owner?: Owner;
  /** It carries this mark, but is not what that owner's request would have made. */
  copiedMark?: Owner;
  /** Only its name differs from what the owner's request would have made, so it may be the original or a copy. */
  isRenamed?: boolean;
  currentOwner?: CurrentOwner;
}

export interface VolumeSpec<Settings = unknown> {
  owner: Owner;
  /** For people who read the back end's volume list. Any text; never used to find a volume. */
  namespace: string;
  claim: string;
  /** The least size. The back end rounds up. */
  bytes: number;
  /** Several nodes are to use it at once. */
  isShared?: boolean;
  /** The nodes that may come to use it. Absent under Nomad. */
  nodes?(): readonly NodeIdentity[];
  /** The class's allowed topologies. */
  allowed?: Affinity;
  /**
   * Why the request forbids a place that these nodes can reach, if it does. A back end asks before it makes a volume
   * there. `subject` is what the answer calls the volume, such as "a volume in zone az1".
   */
  checkPlace?(subject: string, reach: Affinity): Promise<Failure | undefined>;
  gid?: number;
  settings: Settings;
  /** Those of the claim's annotations that `BackendType.claimAnnotations` names. A tenant has written them. */
  annotations?: Readonly<Record<string, string>>;
  /** A copy may come out at its source's size, and the caller then grows it. */
  source?: Source;
}

/** What a request says of a volume that the back end can read back. */
export type Qualities<Settings = unknown> = Pick<VolumeSpec<Settings>, "settings" | "isShared"> &
  Partial<Pick<VolumeSpec, "namespace" | "claim">>;

export type Source = ({ kind: "volume" } & Volume) | ({ kind: "snapshot" } & Snapshot);

export type SourceRef = Pick<Source, "kind" | "id"> & Pick<Snapshot, "isBackup">;

/** A VolumeSnapshotClass's parameters, checked. */
export interface SnapshotSettings {
  /** Present if the data is to be copied off the volume's own storage. */
  backup?: { zone?: string; secondsPerGib?: number };
  /** The class forbids a snapshot of a volume that is attached. */
  needsDetached?: boolean;
}

export interface SnapshotSpec extends SnapshotSettings {
  owner: Owner;
  source: Volume;
}

export interface Snapshot extends VolumeRef, Marked {
  sourceId: string;
  /** The least size of a volume that is restored from it. */
  bytes: number;
  /** Epoch milliseconds. */
  createdAt: number;
  /** It outlives its volume, and can be restored anywhere. */
  isBackup?: boolean;
  /** Present if it looks like the work of the driver that Stowage replaces: that driver's name for its cluster, or "". */
  replacedCluster?: string;
  /** Why it cannot be restored at present, if it cannot. */
  fault?: Failure;
}

/** What is recorded to reach a volume again and prove that it is the same one. */
export interface VolumeRef {
  id: string;
  name: string;
  /** The cluster, storage domain, project or vCenter. A back end that lacks it cannot prove that the volume is gone. */
  location: string;
}

/** What is to be removed. A caller that has recorded no name judges the item in `RemoveJob.confirm` alone. */
export type RemovalRef = Pick<VolumeRef, "id" | "location"> & { name?: string };

/** With a snapshot's source and owner, a message can say what a renamed snapshot used to be called. */
export type SnapshotRef = RemovalRef & Partial<Pick<Snapshot, "sourceId" | "owner" | "isBackup">>;

export interface Volume extends VolumeRef, Marked {
  /** The size that a user can rely on; 0 if the back end does not tell, as for some old volumes. */
  bytes: number;
  gid?: number;
  access: Access;
  /** What a PV may call it in place of its id, such as the path of its file. */
  aliases?: readonly string[];
  /** The part of its location that it is in, if the back end has such parts. */
  zone?: string;
  /** The back end keeps a snapshot as a disk, and this is one. No PV may be made for it. */
  isSnapshot?: boolean;
  /** In a listing: why the back end itself takes it for unusable. */
  damage?: Failure;
  /** In a listing: the back end says that something holds it, or is about to. Its absence proves nothing. */
  seemsHeld?: boolean;
}

export interface Call {
  signal: AbortSignal;
  /** Tells the user what a long call is waiting for. The same wait must give the same words. */
  progress?(message: string): void;
  /** Tells the user of a fault that the call is waiting out. */
  warn?(failure: Failure): void;
}

/** A create, an expansion or a delete, which holds a turn in the back end's `queue` until it returns. */
export interface Job extends Call {
  /**
   * Says that the server has queued or finished the work, and that the rest of the call only waits and reads. The next
   * job then need not wait for this one to return.
   */
  ended?(): void;
}

/** Lanes take turns. `retry` is for deletes that have failed before, and few of those run at once. */
export type Lane = "create" | "delete" | "retry";

/** One job's place in the queue, and then its permission to run. */
export interface Permit {
  /** How many jobs were waiting or running when it joined; 0 when it need not wait. */
  readonly ahead: number;
  /** Resolves when the job may run. */
  take(signal: AbortSignal): Promise<void>;
  /** Gives up the permit or the place. It may be called more than once. */
  release(): void;
}

export interface JobQueue {
  join(lane: Lane): Permit;
}

/** Stored before a change that is unsafe to repeat, so that the next leader can find out how the change ended. */
export interface Attempt {
  /** Epoch milliseconds, on `Backend.serverTime` if there is one. The change is never sent after it. */
  deadline: number;
  /** Whatever the back end has passed to `Change.record`. */
  token?: string;
}

/** A create, an expansion or a modification. */
export interface Change extends Job {
  deadline: number;
  /** An earlier attempt may have failed. */
  isRetry: boolean;
  /** Adds to the attempt's record, such as the id of a task. A tenant can edit that record, so it is only a hint. */
  record(token: string): Promise<void>;
  /** Records a new deadline, for a change whose second request can only follow a long wait. */
  renew(): Promise<Change>;
}

export interface ListCall extends Call {
  /** A back end that has to read its items one by one reports its progress here. */
  count?(begun: number, total: number): void;
}

export interface FindCall extends Call {
  /** An earlier create whose outcome is unknown. Its deadline is 0 if its request is known to have arrived. */
  earlier?: Attempt;
  /** Whether a PV refers to that id. Such a volume is not the one sought, and need not be fetched. */
  isRecorded(id: string): boolean;
  /** The volume sought was to be made from a source. */
  isCopy?: boolean;
  /** What the create would read, if the caller is about to send one. */
  reads?: SourceRef;
  /** The volume whose snapshot is sought, if that is known. */
  sourceId?: string;
  /** The snapshot sought was to be a backup. */
  isBackup?: boolean;
}

export interface RemoveJob<T = Volume> extends Job {
  /**
   * Awaited straight before each request that destroys, on each retry too, and throws to veto it. It takes the item
   * as it was just read, or `undefined` if the back end does not show it.
   */
  confirm(found: T | undefined): Promise<void>;
}

export interface Listing<T> {
  items: T[];
  /** One item that cannot be read never hides the others. */
  unreadable: { id: string; failure: Failure }[];
}

/** The volumes of a back end, or its snapshots. */
export interface Store<Spec, T, Ref = RemovalRef> {
  /** Resolves when the item can be used. A failure's `outcome` says whether one may exist nonetheless. */
  create(spec: Spec, change: Change): Promise<T>;

  /**
   * The usable items that carry this mark, freshly read. A match may be returned at once. With `earlier`, an empty
   * list is proof that no create which had arrived by its deadline has made one or ever will. Without, it is one look.
   */
  find(owner: Owner, call: FindCall): Promise<T[]>;

  /** `undefined` means not visible now, which is no proof that the item is gone. */
  get(id: string, call: Call): Promise<T | undefined>;

  /** Every item, whoever made it. */
  list(call: ListCall): Promise<Listing<T>>;

  /**
   * Resolves only on proof that the item is gone. Refuses one that no longer has the recorded name (`NotOwned`), one
   * that is attached or that others depend on (`InUse`), and a missing one whose location is missing too (`NotFound`).
   */
  remove(ref: Ref, job: RemoveJob<T>): Promise<void>;
}

/** One line of `stowage doctor`. */
export interface Check {
  subject: string;
  ok: boolean;
  detail: string;
  fix?: string;
}

export interface Backend<Settings = unknown> {
  /** Limits creates, expansions and deletes. Every class and login at this address shares it. */
  readonly queue: JobQueue;

  /**
   * Resolves once the back end is known to answer and to accept the login. It makes no request while recent calls
   * show that; otherwise all callers share one probe.
   */
  ready(call: Call): Promise<void>;

  /** The server's clock, as of `ready`, if the server itself can hold a request to a deadline. */
  serverTime?(): number;

  readonly volumes: Store<VolumeSpec<Settings>, Volume>;
  readonly expander?: Expander;
  readonly modifier?: Modifier;
  readonly attacher?: Attacher;
  /** A back end that has snapshots also takes a `source` in `volumes.create`. */
  readonly snapshots?: Store<SnapshotSpec, Snapshot, SnapshotRef>;
  /** Waits while the source is too busy to be copied, or throws. It runs before the copy is queued or takes a lock. */
  awaitCopyable?(source: SourceRef, call: Call): Promise<void>;
  /** Gives a new clone or restore the qualities that it would otherwise inherit from its source. It is idempotent. */
  finishCopy?(copy: Volume, wanted: Qualities<Settings>, call: Call): Promise<void>;
  /** How a volume that has just been read differs from its request, if it does. The message starts with the volume. */
  describeMisfit?(volume: Volume, wanted: Qualities<Settings>, call: Call): Promise<string | undefined>;
  /** Rewrites `currentOwner` on a volume that has an `owner`. Absent where a volume cannot hold such a mark. */
  setOwner?(volume: Volume, owner: CurrentOwner | undefined, call: Call): Promise<void>;
  /** Tells a back end whose volumes have several names how to find the others that the cluster has recorded. */
  useRecordedNames?(names: RecordedNames): void;
  /** Absent when every node reaches every volume. */
  readonly topology?: Topology<Settings>;

  /** The bytes that are left for new volumes of a class, or for those of them that these nodes could use. */
  freeBytes(settings: Settings, call: Call & Pick<VolumeSpec, "nodes">): Promise<number>;

  /** Read-only checks of address, certificate, login, clock and room for a class. A failed check is a result. */
  check(settings: Settings, call: Call & Pick<VolumeSpec, "nodes">): Promise<Check[]>;

  /** Ends the login. */
  close?(): Promise<void>;
}

/** Each takes one name of a volume, and gives the others that are on record. */
export interface RecordedNames {
  onPVs(id: string): readonly string[];
  /** From the objects that a replaced driver has left in the cluster. */
  byReplacedDriver(id: string, call: Call): Promise<readonly string[]>;
}

export interface Expander {
  /** Waits until that expansion is not running and can no longer start. */
  awaitEarlier(volume: VolumeRef, earlier: Attempt, call: Call): Promise<void>;
  /** Grows the volume to at least `bytes`, unless it is there already. */
  expand(volume: VolumeRef, bytes: number, change: Change): Promise<Volume>;
}

/** What a VolumeAttributesClass asks of a volume. */
export interface Attribute {
  /** The value of the parameter that `BackendType.attribute` names. */
  value: string;
  /** Several nodes use the volume at once, which has to stay possible. */
  isShared: boolean;
}

export interface Modification {
  /** Resolves when the back end has stopped working on it, which is no proof that it has done anything. */
  send(change: Change): Promise<void>;
  /** What to tell the user if the back end accepts the request and leaves the volume as it was. */
  ifIgnored: Failure;
}

export interface Modifier {
  /** Waits until that modification is not running and can no longer start. */
  awaitEarlier(volume: VolumeRef, earlier: Attempt, call: Call): Promise<void>;
  /**
   * Reads the volume afresh, changes nothing, and resolves with `undefined` if it has the attribute. It throws
   * `InvalidInput` if the volume lacks it and cannot get it where it is: a PV's node affinity could not follow a move.
   */
  plan(volume: VolumeRef, wanted: Attribute, call: Call): Promise<Modification | undefined>;
}

/** The nodes that match any one term. A term gives the values that each label may have; none means any. */
export type Affinity = readonly Readonly<Record<string, readonly string[]>>[];

/** `null` is a label that the node must not have. */
export type NodeLabels = Readonly<Record<string, string | null>>;

export interface Topology<Settings = unknown> {
  /** Where a node is. `undefined` for one that is no machine of this back end. */
  labelsOf(node: NodeIdentity, call: Call): Promise<NodeLabels | undefined>;
  /** The nodes that can reach a volume, in those labels. */
  affinityOf(volume: Volume, call: Call): Promise<Affinity>;
  /** Whether a volume of this class would be made elsewhere for another node. */
  followsNode(settings: Settings): boolean;
  /** A sentence on how a class picks another login, for when its nodes are no machines of this one. */
  readonly adviceOnOtherNodes?: string;
}

/** A VM. */
export interface Machine {
  id: string;
  name: string;
  /** `down` is proof that it writes nothing. `busy` is any state in which disks can be neither plugged nor unplugged. */
  power: "up" | "down" | "busy";
  /** The back end's own word for the state. */
  status: string;
  /** What the back end needs besides the id to prove later that the machine was deleted. */
  handle?: string;
  /** Why this VM could not use any volume, whatever its power state. */
  misconfiguration?: Failure;
}

/** What a Node says of the machine that it runs on. */
export interface NodeIdentity {
  /** In lower case. */
  systemUuid?: string;
  providerId?: string;
}

/** An attach or a detach. No other change to the volume runs meanwhile. */
export interface AttachmentCall extends Call {
  /** What `holders` has just answered for this volume. The back end need not read again what it saw then. */
  holders?: readonly Machine[];
  /**
   * Runs one change to the machine while no other is being sent there. A back end that joins waiting changes into one
   * request keeps a queue of its own instead.
   */
  exclusively<T>(change: () => Promise<T>): Promise<T>;
  /** Awaited straight before each request that plugs or unplugs, on each retry too, and throws to veto it. */
  confirm(): Promise<void>;
}

export interface AttachOptions {
  readOnly: boolean;
  /** Other machines may keep it, if the volume itself allows that. */
  isShared: boolean;
}

/** What the node needs to find the device, if the volume's id is not enough. */
export type PublishContext = Readonly<Record<string, string>>;

/** A VM as a listing shows it. */
export interface ListedMachine extends Machine {
  /** Every name under which it shows a disk. Empty unless the disks were asked for. */
  volumeIds: readonly string[];
  /** The disks among those that are attached, but that the guest cannot see. */
  inactiveIds?: readonly string[];
}

/** A volume, and the machine that it is or was attached to. */
export interface AttachmentTarget {
  volumeId: string;
  /** The volume's `location`, if that was recorded. */
  location?: string;
  machineId: string;
  /** The machine's `handle`, if that was recorded. */
  machineHandle?: string;
}

export interface Attacher {
  /** The ids that a node's machine may have. It makes no request. */
  machineIdsOf(node: NodeIdentity): string[];
  /** `undefined` means not visible to this login, which is no proof that the machine is gone. */
  machine(machineId: string, call: Call): Promise<Machine | undefined>;
  /** Every visible machine, in one listing. It only says where to look: read a machine again before acting on it. */
  machines(call: Call & { withDisks: boolean }): Promise<ListedMachine[]>;
  /** Whether a machine that is not visible is proven deleted, rather than hidden or in another back end. */
  wasDeleted(target: AttachmentTarget, call: Call): Promise<boolean>;
  /** The other names of a volume, on a back end where PVs can refer to one volume in several ways. */
  aliasesOf?(volumeId: string, call: Call): Promise<string[]>;
  /** The machines that hold the volume, plugged in or not, hidden or not; `undefined` if the volume is not visible. */
  holders(volumeId: string, call: Call): Promise<Machine[] | undefined>;
  /** For a volume that is not visible: throws unless its recorded location is, and so proves that it is gone. */
  requireGone(volume: Pick<VolumeRef, "id" | "location">, call: Call): Promise<void>;
  /** Idempotent; resolves once the volume is active there. Sends no attach (`InUse`) that a holder would make fail. */
  attach(volumeId: string, machineId: string, call: AttachmentCall & AttachOptions): Promise<PublishContext>;
  /** Idempotent; resolves once the back end does not show the volume there. Never destroys data. */
  detach(volumeId: string, machineId: string, call: AttachmentCall): Promise<void>;
}
