// The port that every back end implements. Everything here throws `Failure`, or the signal's reason once it fires.
import type { Parameters } from "./parameters.ts";
import type { Limiter } from "./limiter.ts";

/** How far ahead, on the back end's clock, the deadline of a create or an expansion is set. */
export const DEADLINE_WINDOW_MS = 10_000;

export interface SecretName {
  namespace: string;
  name: string;
}

/** Where a back end is, and which Secret opens it. It holds nothing secret. */
export interface Endpoint {
  /** Absent when the Secret holds the address. */
  url?: string;
  user?: string;
  /** Absent when the back end takes no login. */
  secret?: SecretName;
}

/** A Secret's keys and their decoded values, exactly as stored. */
export type Credentials = Readonly<Record<string, string>>;

/** A StorageClass's parameters, checked. Only the driver that made `settings` looks inside them. */
export interface ClassConfig<Settings = unknown> {
  endpoint: Endpoint;
  /** The file system for a block device; absent for a shared file volume. */
  fsType?: string;
  /** Present when each volume gets a group id of its own. */
  gidRange?: { min: number; max: number };
  settings: Settings;
}

/** The mark that a volume carries in the back end, by which it is found again. */
export interface Owner {
  /** Eight hex digits that stand for the deployment. */
  tag: string;
  /** A UUID: the claim's uid, or one derived from a CSI volume's name. */
  uid: string;
}

export interface VolumeSpec<Settings = unknown> {
  owner: Owner;
  /** For people who read the back end's volume list. Any text; never used to find a volume. */
  namespace: string;
  claim: string;
  /** The least size. The back end rounds up. */
  bytes: number;
  gid?: number;
  /** An earlier create for this owner may have failed. */
  isRetry?: boolean;
  settings: Settings;
}

/** What is recorded to reach a volume again and prove that it is the same one. */
export interface VolumeRef {
  id: string;
  name: string;
  /** The Heketi cluster or oVirt storage domain. A back end that lacks it cannot vouch that the volume is gone. */
  location: string;
}

export interface IscsiAccess {
  kind: "iscsi";
  portals: readonly string[];
  iqn: string;
  lun: number;
  chap?: { username: string; password: string };
}

/** Mounted by `stowage node`; the handle is the volume's id. */
export interface CsiAccess {
  kind: "csi";
  /** Empty for a disk. For a Gluster volume: `backend`, `volume`, and comma-separated `servers`. */
  attributes: Readonly<Record<string, string>>;
}

export interface Volume extends VolumeRef {
  /** The size that a user can rely on. */
  bytes: number;
  /** Absent when Stowage did not make the volume. */
  owner?: Owner;
  gid?: number;
  access: IscsiAccess | CsiAccess;
}

export interface Call {
  signal: AbortSignal;
  /** Tells the user what a long call is waiting for. The same wait must give the same words. */
  progress?(message: string): void;
}

/** A call that holds one of the endpoint's `slots`. */
export interface Job extends Call {
  /** Frees the slot as soon as the back end's job has ended, ahead of any reads that follow. */
  ended(): void;
}

export interface DeadlineJob extends Job {
  /** Epoch milliseconds on the back end's clock. The change is not sent, nor accepted, after it. */
  deadline: number;
}

export interface RemoveJob extends Job {
  /** Awaited after all checks, straight before each destructive request. It waits for the slot, and throws to veto. */
  confirm(): Promise<void>;
}

export interface SettleCall extends Call {
  /** The deadline of the change in doubt; 0 when that request can no longer arrive. */
  deadline: number;
}

/** One line of `stowage doctor`. */
export interface Check {
  subject: string;
  ok: boolean;
  detail: string;
  fix?: string;
}

export interface Backend<Settings = unknown> {
  /** Shared by every class, and every driver, that uses this address. */
  readonly limiter: Limiter;

  /**
   * Resolves with the back end's clock (epoch milliseconds) once it is known to answer and to accept the login.
   * It makes no request while recent calls show that; otherwise all callers share one probe.
   */
  ready(call: Call): Promise<number>;

  /** Resolves when the volume can be used. A failure's `outcome` says whether one may exist nonetheless. */
  create(spec: VolumeSpec<Settings>, job: DeadlineJob): Promise<Volume>;

  /**
   * Finds the usable volumes that carry this mark, freshly read. A match may be returned at once; an empty list
   * is proof that no create up to the deadline has made one or ever will. Volumes that are `accountedFor` belong
   * to someone else and need not be fetched.
   */
  settle(owner: Owner, call: SettleCall & { accountedFor(id: string): boolean }): Promise<Volume[]>;

  /** `undefined` means not visible now, which is no proof that the volume is gone. */
  inspect(id: string, call: Call): Promise<Volume | undefined>;

  /**
   * Resolves only on proof that the volume is gone. Refuses (`NotOwned`) a volume that no longer has the recorded
   * name, (`InUse`) one that is attached, and (`NotFound`) to vouch for one whose location this back end lacks.
   */
  remove(volume: VolumeRef, job: RemoveJob): Promise<void>;

  /** Every volume of this driver's kind, whoever made it. */
  list(call: Call): Promise<Volume[]>;

  /** Read-only checks of address, certificate, login, clock and room for a class. A failed check is a result. */
  check(settings: Settings, call: Call): Promise<Check[]>;

  readonly expander?: Expander;
  readonly attacher?: Attacher;
}

export interface Expander {
  /** Waits until no expansion up to the deadline is running or can still start. */
  settle(volume: VolumeRef, call: SettleCall): Promise<void>;
  /** Grows the volume to at least `bytes`, unless it is there already. Settle any earlier attempt first. */
  expand(volume: VolumeRef, bytes: number, job: DeadlineJob): Promise<Volume>;
}

export interface Machine {
  /** The lower-case system UUID. */
  id: string;
  name: string;
  /** `busy` is any state in which disks can be neither plugged nor unplugged. */
  power: "up" | "down" | "busy";
  /** The back end's own word for the state. */
  status: string;
}

export interface Attacher {
  /** `undefined` is proof that there is no such machine. */
  machine(machineId: string, call: Call): Promise<Machine | undefined>;
  /** The machines that hold the volume, plugged in or not; `undefined` when the volume is gone. */
  holders(volumeId: string, call: Call): Promise<Machine[] | undefined>;
  /** Idempotent; resolves once the volume is active there. Sends no attach (`InUse`) while another machine holds it. */
  attach(volumeId: string, machineId: string, call: Call & { readOnly: boolean }): Promise<void>;
  /** Idempotent; a machine or volume that is proven gone is a success. Never destroys data. */
  detach(volumeId: string, machineId: string, call: Call): Promise<void>;
}

export type AccessMode = "ReadWriteOnce" | "ReadWriteOncePod" | "ReadOnlyMany" | "ReadWriteMany";

export interface BackendType<Settings = unknown> {
  /** The value of the `backend` parameter. */
  readonly name: string;
  /** Every class parameter that it takes, aliases included, as the manual spells them. */
  readonly parameters: readonly string[];
  /** Parameters that select this driver when a class has no `backend`. */
  readonly impliedBy: readonly string[];
  /** The keys that its credentials Secret needs. */
  readonly secretKeys: readonly string[];
  readonly accessKind: Volume["access"]["kind"];
  readonly accessModes: readonly AccessMode[];
  /** Whether a volume is a block device, which can also be used raw. */
  readonly isBlockDevice: boolean;
  readonly defaultFsType?: string;

  /** Checks the values. Unknown names have been refused already. Secrets default to `storageNamespace`. */
  parseParameters(parameters: Parameters, storageNamespace: string): ClassConfig<Settings>;

  /** Cheap, and makes no request: connections, logins and slots are pooled behind it. Throws on unusable keys. */
  open(endpoint: Endpoint, credentials: Credentials): Backend<Settings>;
}

export interface BackendContext {
  /** Counts one request. `operation` has few values, such as `GET /blockvolumes/:id`; `result` is a status or code. */
  observe(backend: string, operation: string, result: string, seconds: number): void;
}
