// Why Cinder did not do something. A volume's status never says.
import * as z from "zod/mini";
import { Failure, onlyFailure } from "../../base/failure.ts";
import { GIB } from "../../base/quantity.ts";
import type { Call } from "../backend.ts";
import type { Cloud } from "./cloud.ts";
import { listAll } from "./lists.ts";
import { isRefusal } from "./replies.ts";

const Message = z.object({
  resource_uuid: z.nullish(z.string()),
  request_id: z.nullish(z.string()),
  event_id: z.string(),
  user_message: z.string(),
});
const Limits = z.object({
  limits: z.object({
    absolute: z.object({
      totalVolumesUsed: z.number(),
      maxTotalVolumes: z.number(),
      totalGigabytesUsed: z.number(),
      maxTotalVolumeGigabytes: z.number(),
    }),
  }),
});

/** An event id ends in an action and a detail. Actions 001 and 008 schedule and create; detail 003 is "no back end". */
const FAILED_CREATE = /_(001|008)_\d+$/;
const NO_ROOM = /_003$/;
/** Action 007 extends, and detail 010 is the driver's failure to. */
const FAILED_EXTEND = /_007_010$/;

export interface Cause {
  /** Cinder's messages, oldest first, because the newest often blames the scheduler for a failure of the driver. */
  words: string;
  isLackOfRoom: boolean;
  isFailedCreate: boolean;
  isFailedExtend: boolean;
}

/** What Cinder has recorded about a volume, or about one request for it. */
export async function causeOf(cloud: Cloud, id: string, call: Call, requestId?: string): Promise<Cause | undefined> {
  const request = { route: "/messages", query: { resource_uuid: id } };
  // A cloud's policy may hide these messages from members. The failure is then reported without them.
  const all = await listAll(cloud.cinder, request, "messages", Message, call).catch((error) =>
    isRefusal(error, 403, 404) ? [] : Promise.reject(error),
  );
  const messages = all.filter((one) => one.resource_uuid === id && (!requestId || one.request_id === requestId));
  if (messages.length === 0) return undefined;
  const sentences = new Set(messages.toReversed().map((one) => one.user_message.replace(/:(?=\S)/, ": ")));
  return {
    words: cloud.quote([...sentences].join(" ")),
    isLackOfRoom: messages.every((one) => NO_ROOM.test(one.event_id)),
    isFailedCreate: messages.some((one) => FAILED_CREATE.test(one.event_id)),
    isFailedExtend: messages.some((one) => FAILED_EXTEND.test(one.event_id)),
  };
}

/** `what` completes "Cinder failed to". */
export function failedTask(what: string, cause: Cause | undefined, retryAfterMs: number): Failure {
  const message = `Cinder failed to ${what}: ${cause?.words ?? "it recorded no cause"}`;
  if (cause?.isLackOfRoom) {
    const fix =
      "No storage of that type and zone is up and has room. Ask for less, or have an administrator check `openstack volume service list` and the pools' free space.";
    return new Failure("NoSpace", message, { fix, retryAfterMs });
  }
  const fix = "An administrator finds the cause in cinder-volume's log. Stowage retries by itself.";
  return new Failure("Refused", message, { fix, retryAfterMs });
}

export interface Usage {
  words: string;
  hasRoom: boolean;
  freeBytes: number;
}

export async function quotaUsage({ cinder }: Cloud, call: Call): Promise<Usage> {
  const { absolute } = (await cinder.read({ route: "/limits" }, Limits, call)).limits;
  const quotas = [
    [absolute.totalVolumesUsed, absolute.maxTotalVolumes, "volumes"],
    [absolute.totalGigabytesUsed, absolute.maxTotalVolumeGigabytes, "GiB"],
  ] as const;
  const shares = quotas.map(([used, limit, unit]) => `${used} of ${limit < 0 ? "unlimited" : limit} ${unit}`);
  const [volumes = 0, gib = 0] = quotas.map(([used, limit]) => (limit < 0 ? Infinity : Math.max(0, limit - used)));
  return {
    freeBytes: volumes > 0 ? gib * GIB : 0,
    words: `the project uses ${shares.join(" and ")}`,
    hasRoom: volumes > 0 && gib > 0,
  };
}

/** Rethrows, and adds the project's use of its quota to a refusal for lack of it. */
export async function rethrowWithUsage(cloud: Cloud, error: unknown, call: Call): Promise<never> {
  if (!isRefusal(error, 413)) throw error;
  const usage = await quotaUsage(cloud, call).catch(onlyFailure);
  if (usage instanceof Failure) throw error;
  throw error.with({ message: `${error.message.replace(/\.$/, "")}; ${usage.words}` });
}
