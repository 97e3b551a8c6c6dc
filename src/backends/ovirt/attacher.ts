import { isDeepStrictEqual } from "node:util";
import { Failure } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import type { Attacher, AttachmentCall, AttachOptions, Call, Machine, PublishContext } from "../backend.ts";
import type { RestRequest } from "../shared/rest.ts";
import type { Engine } from "./engine.ts";
import { machineIdsOf } from "./identity.ts";
import type { Inventory } from "./inventory.ts";
import { AGAIN, whileLocked } from "./locks.ts";
import { listMachines } from "./machine-list.ts";
import { Locked, SEE_ENGINE_LOG } from "./replies.ts";
import {
  describeMachines,
  findAttachment,
  findDisk,
  findHolders,
  findMachine,
  requireDisk,
  requireLegal,
} from "./resources.ts";

/** The engine waits 180 s for the host. */
const PLUG_TIMEOUT_MS = 200_000;
const ATTACHMENT = "/vms/:id/diskattachments/:id";

/** Returns the next request to send, or `undefined` when the attachment is as wanted. */
type Plan = (hasSent: boolean) => Promise<RestRequest | undefined | typeof AGAIN>;

export function createAttacher({ engine, domains }: Inventory): Attacher {
  return {
    machineIdsOf,
    machine: (machineId, call) => findMachine(engine, machineId.toLowerCase(), call),
    machines: (call) => listMachines(engine, call),
    // The engine drops a VM from its disks when it removes the VM, so a VM that a disk still names is only hidden.
    async wasDeleted({ volumeId, machineId }, call): Promise<boolean> {
      const disk = await findDisk(engine, volumeId, call);
      return disk !== undefined && !disk.holders.includes(machineId.toLowerCase());
    },
    requireGone: ({ id, location }, call) => domains.requireAttached(location, id, call),
    async holders(volumeId, call): Promise<Machine[] | undefined> {
      const disk = await findDisk(engine, volumeId, call);
      return disk && findHolders(engine, disk.holders, call);
    },
    async attach(volumeId, machineId, call): Promise<PublishContext> {
      await reach(engine, volumeId, call, (hasSent) =>
        planAttach(engine, volumeId, machineId.toLowerCase(), hasSent, call),
      );
      return {};
    },
    detach: (volumeId, machineId, call) =>
      reach(engine, volumeId, call, () => planDetach(engine, volumeId, machineId.toLowerCase(), call)),
  };
}

/**
 * Sends the planned requests, and judges each by what the engine shows afterwards. A request is repeated only after a
 * lock or a lost reply.
 */
async function reach(engine: Engine, diskId: string, call: AttachmentCall, plan: Plan): Promise<void> {
  await whileLocked(`unlock disk ${excerpt(diskId, 80)}`, call, async () => {
    const request = await plan(false);
    if (request === undefined || request === AGAIN) return request;
    let refusal: Failure | undefined;
    try {
      await call.exclusively(() =>
        engine.change({ ...request, timeoutMs: PLUG_TIMEOUT_MS, guard: call.confirm }, call),
      );
    } catch (error) {
      if (error instanceof Locked || !(error instanceof Failure)) throw error;
      refusal = error;
    }
    const rest = await plan(true).catch((error: unknown) => {
      if (!(error instanceof Failure) || error.code === "InUse") throw error;
      throw refusal ?? error.with({ outcome: "unknown-delivered" });
    });
    // With no reply, the engine may still be at work.
    if (rest === undefined) return refusal?.outcome === "unknown" ? AGAIN : undefined;
    if (!refusal && !isDeepStrictEqual(rest, request)) return AGAIN;
    throw (
      refusal ??
      new Failure("Refused", `the oVirt engine accepted a change to disk ${diskId}'s attachment, but did not make it`, {
        fix: SEE_ENGINE_LOG,
        outcome: "unknown-delivered",
      })
    );
  });
}

async function planAttach(
  engine: Engine,
  diskId: string,
  machineId: string,
  hasSent: boolean,
  call: Call & AttachOptions,
): ReturnType<Plan> {
  const disk = await requireDisk(engine, diskId, call);
  const others = disk.holders.filter((id) => id !== machineId);
  if (others.length > 0 && !(call.isShared && disk.isShareable)) {
    const holders = describeMachines(await findHolders(engine, others, call));
    const limit = call.isShared ? ", and is not shareable" : "";
    throw new Failure("InUse", `disk ${disk.name} is attached to ${holders}${limit}`, {
      fix: "Stop what uses the disk on that VM, and detach it there.",
    });
  }

  const attachment = disk.holders.includes(machineId)
    ? await findAttachment(engine, machineId, disk.id, call)
    : undefined;
  const body = {
    disk: { id: disk.id },
    interface: "virtio_scsi",
    active: "true",
    read_only: String(call.readOnly),
    ...(disk.discards && { pass_discard: "true" }),
  };
  const attach: RestRequest = { method: "POST", route: "/vms/:id/diskattachments", ids: [machineId], body };
  if (attachment?.isActive) {
    // A reader can use a writable attachment, since its mount is read-only. The legacy drivers made only writable ones.
    if (attachment.isReadOnly && !call.readOnly) {
      throw new Failure("Conflict", `disk ${disk.name} is attached read-only to VM ${machineId}`, {
        fix: "Stop its read-only users, so that it can be attached again for writing.",
      });
    }
    // An attachment shows as active while the host is still plugging the disk in, and disappears if that fails. A
    // second attach request tells the two apart: the engine's lock refuses it until the first has ended, and it then
    // changes nothing.
    return hasSent ? undefined : attach;
  }

  requireLegal(disk);
  const machine = await findMachine(engine, machineId, call);
  if (!machine) {
    throw new Failure("NotFound", `the oVirt engine has no VM with the id ${excerpt(machineId, 80)}`, {
      fix: "Run the workload on a node that is a VM of this engine. A node's system UUID must be its VM's id.",
    });
  }
  requireSteady(machine, "attached to");
  if (disk.status === "locked") return AGAIN;
  if (!attachment) return attach;
  // Given both at once, the engine plugs the disk in first, and then cannot change read_only.
  const change = attachment.isReadOnly === call.readOnly ? { active: "true" } : { read_only: body.read_only };
  return { method: "PUT", route: ATTACHMENT, ids: [machineId, disk.id], body: change };
}

async function planDetach(engine: Engine, diskId: string, machineId: string, call: Call): ReturnType<Plan> {
  const isAttached = await findAttachment(engine, machineId, diskId, call);
  // The engine answers for a hidden VM's attachment as it does for none, but the disk still names that VM.
  if (!isAttached && !(await findDisk(engine, diskId, call))?.holders.includes(machineId)) return undefined;
  const machine = await findMachine(engine, machineId, call);
  if (!machine) {
    throw new Failure("NotFound", `disk ${diskId} is attached to VM ${machineId}, which the engine does not show`, {
      fix: "Check that the Secret's user may see that VM.",
    });
  }
  requireSteady(machine, "detached from");
  // Without `detach_only`, this request could destroy the disk.
  return { method: "DELETE", route: ATTACHMENT, ids: [machineId, diskId], query: { detach_only: "true" } };
}

function requireSteady(machine: Machine, change: string): void {
  if (machine.power !== "busy") return;
  throw new Failure("Busy", `no disk can be ${change} ${describeMachines([machine])} until it is up or down`, {
    fix: "Wait for the VM, or resume it or power it off in the engine. If its host is lost, fence that host.",
  });
}
