// Reads Nova's servers, and what became of the actions asked of them.
import * as z from "zod/mini";
import { pause, UNINTERRUPTED } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { excerpt, parseUuid } from "../../base/text.ts";
import type { Call, Machine, NodeIdentity } from "../backend.ts";
import { SharedRead } from "../shared/shared-read.ts";
import type { Cloud } from "./cloud.ts";
import { listAll } from "./lists.ts";
import { Pending } from "./waiting.ts";

const ServerReply = z.object({
  id: z.string(),
  name: z.string(),
  status: z.string(),
  locked: z.nullish(z.boolean()),
  "OS-EXT-AZ:availability_zone": z.nullish(z.string()),
  "OS-EXT-STS:task_state": z.nullish(z.string()),
  "os-extended-volumes:volumes_attached": z.array(z.object({ id: z.string() })),
});
const OneServer = z.object({ server: ServerReply });
const Actions = z.object({ instanceActions: z.array(z.object({ action: z.string() })) });
const Event = z.object({ event: z.string(), result: z.nullish(z.string()), details: z.nullish(z.string()) });
const OneAction = z.object({ instanceAction: z.object({ events: z.optional(z.array(Event)) }) });

/** In any other status, Nova neither attaches nor detaches. A paused guest can wake at any moment. */
const POWER: Readonly<Record<string, Machine["power"]>> = {
  ACTIVE: "up",
  PAUSED: "up",
  VERIFY_RESIZE: "up",
  SHUTOFF: "down",
  SHELVED: "down",
  SHELVED_OFFLOADED: "down",
  SOFT_DELETED: "down",
};

/** Nova records a failure just after it has put the volume back. */
const LOOKS_FOR_REASON = 8;
const BETWEEN_LOOKS_MS = 100;

export interface Server extends Machine {
  task?: string;
  zone?: string;
  isLocked: boolean;
  /** Nova lists a volume from before an attach begins until after a detach has ended. */
  volumeIds: string[];
}

/** The cloud controller writes `openstack:///ID` or `openstack://REGION/ID`. Under libvirt the id is also the system UUID. */
export function serverIdsOf({ providerId = "", systemUuid = "" }: NodeIdentity): string[] {
  const provided = /^openstack:\/\/[^/]*\/([^/]+)$/i.exec(providerId.trim())?.[1] ?? "";
  return [...new Set([provided, systemUuid].flatMap((text) => parseUuid(text) ?? []))];
}

/** When a node's pods start, each of their volumes asks after the same server. They share the request. */
export function findServer(cloud: Cloud, id: string, { signal }: Call): Promise<Server | undefined> {
  const read = cloud.serverReads.get(id) ?? new SharedRead(0, () => readServer(cloud, id, { signal: UNINTERRUPTED }));
  cloud.serverReads.set(id, read);
  return read.get(undefined, signal);
}

async function readServer({ nova }: Cloud, id: string, call: Call): Promise<Server | undefined> {
  const server = (await nova.find({ route: "/servers/:id", ids: [id] }, OneServer, call))?.server;
  return server && server.status !== "DELETED" ? serverOf(server) : undefined;
}

/** Nova lists only the id of a server whose cell is down. Such a server is left out, like any that is not visible. */
export async function listServers({ nova }: Cloud, call: Call): Promise<Server[]> {
  const listed = await listAll(nova, { route: "/servers/detail" }, "servers", z.unknown(), call);
  return listed.flatMap((item) => ServerReply.safeParse(item).data ?? []).map(serverOf);
}

function serverOf(server: z.infer<typeof ServerReply>): Server {
  const task = server["OS-EXT-STS:task_state"] ?? undefined;
  return {
    id: server.id,
    name: excerpt(server.name, 80),
    // A server that reads SHUTOFF may be powering on.
    power: task ? "busy" : (POWER[server.status] ?? "busy"),
    status: task ? `${server.status} (${task})` : server.status,
    task,
    zone: server["OS-EXT-AZ:availability_zone"] || undefined,
    isLocked: server.locked ?? false,
    volumeIds: server["os-extended-volumes:volumes_attached"].map((volume) => volume.id),
  };
}

/** Nova hides another project's server just as it does a deleted one, but it keeps the history of the latter. */
export async function wasDeleted({ nova }: Cloud, id: string, call: Call): Promise<boolean> {
  const history = await nova.find({ route: "/servers/:id/os-instance-actions", ids: [id] }, Actions, call);
  return history?.instanceActions.some(({ action }) => action === "delete") ?? false;
}

/** Throws, or says what to wait for, if Nova would refuse to attach or detach now. */
export function objectionOf({ id, name, status, power, task, isLocked }: Server): Pending | undefined {
  if (isLocked) {
    throw new Failure("Busy", `server ${name} is locked, so Nova changes none of its volumes`, {
      fix: `Unlock it: \`openstack server unlock ${id}\`.`,
    });
  }
  if (power !== "busy") return undefined;
  const busy = new Failure("Busy", `server ${name} is ${status}, so Nova changes none of its volumes`, {
    fix: `Bring it to ACTIVE or SHUTOFF; \`openstack server event list ${id}\` shows what was last done to it.`,
  });
  if (task) return new Pending(`server ${name}, which is ${status}`, busy);
  throw busy;
}

/** For an attach or a detach that Nova accepted, and then silently undid. `what` completes "Nova failed to". */
export async function failedAction(
  cloud: Cloud,
  what: string,
  { id }: Server,
  requestId: string | undefined,
  call: Call,
): Promise<Failure> {
  const failed = requestId && (await failedEvent(cloud, id, requestId, call));
  const reason = failed ? `${failed.event} ended in ${failed.details ?? failed.result}` : "it recorded no reason";
  return new Failure("Refused", `Nova failed to ${what}: ${cloud.quote(reason)}`, {
    fix: `Stowage retries by itself. An administrator sees the cause with \`openstack server event list ${id}\` and \`openstack server event show\`.`,
    retryAfterMs: 2_000,
  });
}

async function failedEvent(
  { nova }: Cloud,
  serverId: string,
  requestId: string,
  call: Call,
): Promise<z.infer<typeof Event> | undefined> {
  const request = { route: "/servers/:id/os-instance-actions/:id", ids: [serverId, requestId] };
  for (let looks = 0; looks < LOOKS_FOR_REASON; looks++) {
    const events = (await nova.find(request, OneAction, call))?.instanceAction.events;
    const failed = events?.find(({ result }) => result === "Error");
    if (failed) return failed;
    await pause(BETWEEN_LOOKS_MS, call.signal);
  }
  return undefined;
}
