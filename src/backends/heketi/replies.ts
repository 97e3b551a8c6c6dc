import * as z from "zod/mini";
import { parseJson } from "../../base/json.ts";
import type { HttpReply } from "../shared/http.ts";

/** Heketi's ids are hex. This pattern is wider, and only ensures that an id is safe to put into a path. */
export const ID_PATTERN = /^[\w-]{1,64}$/;
export const Id = z.string().check(z.regex(ID_PATTERN));

export function parseId(text: string): string | undefined {
  return /^[\da-f]{32}$/i.test(text) ? text.toLowerCase() : undefined;
}

/** Go writes an empty list as `null` at times. */
export function listOf<T>(item: z.ZodMiniType<T>): z.ZodMiniType<T[]> {
  return z.pipe(
    z.nullable(z.array(item)),
    z.transform((items) => items ?? []),
  );
}

/** Host names or addresses. They end up in mount options. */
export const Hosts = z.array(z.string().check(z.regex(/^[\w[:][\w.:[\]-]{0,252}$/))).check(z.minLength(1));

export const ClusterList = z.object({ clusters: listOf(Id) });

export interface Reply extends HttpReply {
  /** The request, with no ids in it, such as `GET /volumes/:id`. */
  operation: string;
  /** Heketi's clock when it answered, rounded down. */
  date: number;
}

/** Heketi writes every error as plain text, so anything else came from something in front of it. */
export function isPlainText({ headers, text }: HttpReply): boolean {
  return /^text\/plain/i.test(headers["content-type"] ?? "text/plain") && !/^\s*</.test(text);
}

/** Whether Heketi itself, and not a proxy, says that it has no such volume, job or cluster. */
export function isIdNotFound(reply: HttpReply): boolean {
  return reply.status === 404 && isPlainText(reply) && reply.text.startsWith("Id not found");
}

/** What Heketi answers for a volume whose record points at a brick, node or cluster that its database has lost. */
export function isDamagedRecord(reply: HttpReply): boolean {
  return reply.status === 500 && isPlainText(reply) && reply.text.startsWith("Id not found");
}

/** Whether Heketi itself turned the request down before it changed anything. */
export function isRefusal(reply: HttpReply): boolean {
  if (!isPlainText(reply)) return false;
  if (reply.status === 500) return /^Failed to (allocate|set up) /.test(reply.text);
  if (reply.status === 503) return reply.text.startsWith("Service disabled for maintenance");
  return [400, 401, 403, 404, 405, 409, 422, 429].includes(reply.status);
}

/** False for a reply that can only be a proxy's. Such a reply says nothing about Heketi's clock or health. */
export function mayBeHeketis(reply: HttpReply): boolean {
  if (reply.status > 500) return isRefusal(reply);
  return isPlainText(reply) || reply.status === 303 || /json/i.test(reply.headers["content-type"] ?? "");
}

/** Why a reply's text does not fit the schema. It never quotes the text, which may hold a password. */
export function describeMisfit(text: string, schema: z.ZodMiniType): string {
  if (/^\s*</.test(text)) return "an HTML page";
  const json = parseJson(z.unknown(), text);
  if (json === undefined) return "text that is not JSON";
  return `JSON that lacks a valid ${schema.safeParse(json).error?.issues[0]?.path.join(".") || "object"}`;
}
