// Reads Nova's servers, and what became of the actions asked of them.
import { LRUCache } from "lru-cache";
import * as z from "zod/mini";
import { UNINTERRUPTED } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { excerpt, parseUuid } from "../../base/text.ts";
import type { Call, Machine, NodeIdentity } from "../backend.ts";
import type { HttpReply, Quote } from "../shared/http-failures.ts";
import { Pending, waitFor } from "../shared/polling.ts";
import { SharedRead } from "../shared/shared-read.ts";
import { listAll } from "./lists.ts";
import { requestIdOf } from "./replies.ts";
import type { Service } from "./service.ts";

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

/**
 * In any other status, Nova neither attaches nor detaches. PAUSED counts as up, because the guest can resume at any
 * moment.
 */
const POWER: Readonly<Record<string, Machine["power"]>> = {
  ACTIVE: "up",
  PAUSED: "up",
  VERIFY_RESIZE: "up",
  SHUTOFF: "down",
  SHELVED: "down",
  SHELVED_OFFLOADED: "down",
  SOFT_DELETED: "down",
};

/** Nova records why an action failed only just after it has restored the volume's status. */
const POLLS_FOR_REASON = 8;
const BETWEEN_POLLS_MS = 100;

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

export class Servers {
  readonly #nova: Service;
  readonly #quote: Quote;
  /** By server id. When a node's pods start, all their volumes share one request for the node's server. */
  readonly #reads = new LRUCache<string, SharedRead<Server | undefined>>({ max: 100 });

  constructor(nova: Service, quote: Quote) {
    this.#nova = nova;
    this.#quote = quote;
  }

  find(id: string, { signal }: Call): Promise<Server | undefined> {
    const read = this.#reads.get(id) ?? new SharedRead(0, () => this.#read(id, { signal: UNINTERRUPTED }));
    this.#reads.set(id, read);
    return read.get(undefined, signal);
  }

  /** Nova lists only the id of a server whose cell is down. Such a server is left out, like any that is not visible. */
  async list(call: Call): Promise<Server[]> {
    const listed = await listAll(this.#nova, { route: "/servers/detail" }, "servers", z.unknown(), call);
    return listed.flatMap((item) => ServerReply.safeParse(item).data ?? []).map(serverOf);
  }

  /** Nova answers 404 both for another project's server and for a deleted one, but only the latter has a history. */
  async wasDeleted(id: string, call: Call): Promise<boolean> {
    const history = await this.#nova.find({ route: "/servers/:id/os-instance-actions", ids: [id] }, Actions, call);
    return history?.instanceActions.some(({ action }) => action === "delete") ?? false;
  }

  /** For an attach or a detach that Nova accepted, and then silently undid. `what` completes "Nova failed to". */
  async failedAction(what: string, { id }: Server, accepted: HttpReply, call: Call): Promise<Failure> {
    const requestId = requestIdOf(accepted);
    const failed = requestId && (await this.#failedEvent(id, requestId, call));
    const reason = failed ? `${failed.event} ended in ${failed.details ?? failed.result}` : "it recorded no reason";
    return new Failure("Refused", `Nova failed to ${what}: ${this.#quote(reason)}`, {
      fix: `Stowage retries by itself. An administrator sees the cause with \`openstack server event list ${id}\` and \`openstack server event show\`.`,
      retryAfterMs: 2_000,
    });
  }

  #failedEvent(serverId: string, requestId: string, call: Call): Promise<z.infer<typeof Event> | undefined> {
    const request = { route: "/servers/:id/os-instance-actions/:id", ids: [serverId, requestId] };
    return waitFor(call, { gapMs: () => BETWEEN_POLLS_MS }, async (polls) => {
      const events = (await this.#nova.find(request, OneAction, call))?.instanceAction.events;
      return events?.find(({ result }) => result === "Error") ?? (polls < POLLS_FOR_REASON ? new Pending() : undefined);
    });
  }

  async #read(id: string, call: Call): Promise<Server | undefined> {
    const server = (await this.#nova.find({ route: "/servers/:id", ids: [id] }, OneServer, call))?.server;
    return server && server.status !== "DELETED" ? serverOf(server) : undefined;
  }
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
  if (task) return new Pending(`Waiting for server ${name}, which is ${status}.`, busy);
  throw busy;
}
