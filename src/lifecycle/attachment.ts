// Attaching and detaching. The holder is read first, and every unplug rests on a check of its own.
import { volumeAttributes } from "../access/table.ts";
import type {
  Attacher,
  AttachmentCall,
  AttachmentTarget,
  AttachOptions,
  Backend,
  Call,
  Machine,
  NodeIdentity,
  PublishContext,
} from "../backends/backend.ts";
import { Failure, messageOf, onlyFailure } from "../base/failure.ts";
import { JOURNAL } from "../base/publish-context.ts";
import { withMachineLock, withVolumeLock, type LifecycleCall } from "./locks.ts";

/** Throws unless the volume may be unplugged from this machine, which has just been read. */
export type DetachCheck = (machine: Machine) => Promise<void>;

export interface Target extends AttachmentTarget {
  /** The volume's other names, if the caller has already asked for them. */
  aliases?: readonly string[];
}

/** What a detach found. Only `detached` and `lost` prove that the machine does not have the volume. */
export type Detached =
  | { is: "detached" }
  /** The volume no longer exists. */
  | { is: "lost" }
  /** The back end does not show the machine, and nothing shows that it was deleted. */
  | { is: "unproven"; failure: Failure };

/** `undefined` if the back end shows no machine for the node. */
export async function findMachine(attacher: Attacher, node: NodeIdentity, call: Call): Promise<Machine | undefined> {
  const found = await Promise.all(attacher.machineIdsOf(node).map((id) => attacher.machine(id, call)));
  const [machine, ...others] = found.filter((one) => one !== undefined);
  const rival = others.find(({ id }) => id !== machine?.id);
  if (!machine || !rival) return machine;
  throw new Failure(
    "Conflict",
    `the node could be VM ${machine.name} (${machine.id}) or VM ${rival.name} (${rival.id})`,
    {
      fix: "Set the Node's spec.providerID, or give one of the VMs another UUID.",
    },
  );
}

export function lostDisk(volumeId: string): Failure {
  const cause = `disk ${volumeId} no longer exists; removing a VM can remove the disks attached to it`;
  return new Failure("NotFound", cause, {
    fix: "Look in the back end's log for who removed the disk. If it is really gone, restore it from a backup, or recreate the claim to start with an empty one. Stowage never puts an empty disk in its place.",
  });
}

/** With `checkHolder`, a volume that another machine holds is first freed from it, if the check allows. */
export function attach(
  attacher: Attacher,
  target: Target & AttachOptions,
  call: LifecycleCall,
  checkHolder?: DetachCheck,
): Promise<PublishContext> {
  const { volumeId, aliases, machineId, readOnly, isShared } = target;
  return withVolumeLock({ attacher }, { id: volumeId, aliases }, call, async () => {
    const change = { ...changeTo(machineId, call), readOnly, isShared };
    if (checkHolder) {
      const holders = await attacher.holders(volumeId, call);
      if (!holders) throw await explainMissing(attacher, target, call);
      const others = isShared ? [] : holders.filter(({ id }) => id !== machineId);
      if (others.length > 0) await freeFrom(attacher, volumeId, others, call, checkHolder);
      else change.holders = holders;
    }
    const context = await attacher.attach(volumeId, machineId, change);
    if (!isShared || readOnly) return context;
    // Of the machines that have a disk at one time, at most one can have found itself alone with it.
    const isAlone = (await attacher.holders(volumeId, call))?.every(({ id }) => id === machineId);
    return { [JOURNAL]: isAlone ? "replay" : "wait", ...context };
  });
}

/** Why a back end that shows the machine does not show the volume. */
export async function explainMissing(attacher: Attacher, target: Target, call: Call): Promise<Failure> {
  return (await checkGone(attacher, target, call)) ?? lostDisk(target.volumeId);
}

/** Why a volume that is not visible may exist all the same, as far as its recorded location shows. */
export async function checkGone(attacher: Attacher, target: Target, call: Call): Promise<Failure | undefined> {
  const { volumeId: id, location } = target;
  if (location === undefined) return undefined;
  return attacher.requireGone({ id, location }, call).then(() => undefined, onlyFailure);
}

/** Without `check`, the caller has made sure that nothing uses the volume. */
export function detach(
  attacher: Attacher,
  target: Target,
  call: LifecycleCall,
  check?: DetachCheck,
): Promise<Detached> {
  const { volumeId, aliases, machineId, location } = target;
  return withVolumeLock({ attacher }, { id: volumeId, aliases }, call, async () => {
    const holders = await attacher.holders(volumeId, call);
    const holder = holders?.find(({ id }) => id === machineId);
    if (holder) await check?.(holder);
    // Even with no holder, since an attach that was sent before a crash may still be running.
    await unplug(attacher, target, call, check, holders);
    if (holder) return { is: "detached" };
    const isVisible = await attacher.machine(machineId, call);
    if (holders) {
      const isProven = isVisible || (await attacher.wasDeleted(target, call));
      return isProven ? { is: "detached" } : { is: "unproven", failure: hiddenMachine(machineId) };
    }
    const doubt = await checkGone(attacher, target, call);
    // A back end that shows neither the machine nor the volume's location is not the one that has them.
    if (doubt && !isVisible) throw doubt;
    if (doubt) return { is: "detached" };
    return isVisible || location !== undefined ? { is: "lost" } : { is: "unproven", failure: hiddenMachine(machineId) };
  });
}

export function hiddenMachine(machineId: string): Failure {
  return new Failure("NotFound", `the back end does not show VM ${machineId}, and nothing proves that it was deleted`, {
    fix: "Check that the Secret leads to the right back end, and that its user may see that VM.",
  });
}

/** Unplugs a volume, whose lock the caller holds, from machines where it was left behind. */
export async function freeFrom(
  attacher: Attacher,
  volumeId: string,
  holders: readonly Machine[],
  call: LifecycleCall,
  check: DetachCheck,
): Promise<void> {
  // If one of them has to keep it, freeing the others gains nothing.
  for (const holder of holders) await check(holder);
  for (const { id, name } of holders) {
    await unplug(attacher, { volumeId, machineId: id }, call, check);
    call.progress?.(`Detached disk ${volumeId} from VM ${name}, which was no longer using it`);
  }
}

function unplug(
  attacher: Attacher,
  { volumeId, machineId }: Target,
  call: LifecycleCall,
  check?: DetachCheck,
  holders?: readonly Machine[],
): Promise<void> {
  const checkAfresh = async (): Promise<void> => {
    const machine = check && (await attacher.machine(machineId, call));
    if (machine) await check?.(machine);
  };
  return attacher.detach(volumeId, machineId, { ...changeTo(machineId, call, checkAfresh), holders });
}

function changeTo(machineId: string, call: LifecycleCall, check?: () => Promise<void>): AttachmentCall {
  const { signal, progress, warn } = call;
  return {
    signal,
    progress,
    warn,
    exclusively: (change) => withMachineLock(machineId, call, change),
    async confirm(): Promise<void> {
      await check?.();
      call.guard?.();
    },
  };
}

/**
 * All there is to attaching a shared volume: its attributes as they are now, since its servers may have changed.
 * Mounting needs no back end, so one that does not answer within `patienceMs` gives none. `undefined`: it shows no such volume.
 */
export async function currentAttributes(
  backend: Backend,
  volume: { backend: string; id: string },
  { signal, progress }: Call,
  patienceMs: number,
): Promise<PublishContext | undefined> {
  const impatience = new AbortController();
  const timer = setTimeout(() => impatience.abort(), patienceMs);
  try {
    const found = await backend.volumes.get(volume.id, { signal: AbortSignal.any([signal, impatience.signal]) });
    return found && volumeAttributes(volume.backend, found.access);
  } catch (error) {
    progress?.(`Using the volume's recorded servers: ${messageOf(error)}`);
    return {};
  } finally {
    clearTimeout(timer);
  }
}
