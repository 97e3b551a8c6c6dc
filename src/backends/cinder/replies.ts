// Turns OpenStack's error replies into a cause and a fix.
import * as z from "zod/mini";
import { Failure, type FailureCode } from "../../base/failure.ts";
import { parseJson } from "../../base/json.ts";
import { strayReply, type HttpReply, type Quote } from "../shared/http-failures.ts";

export type Product = "Keystone" | "Cinder" | "Nova";

/** An error reply that came from the service itself, and not from a proxy. */
export class Refusal extends Failure {
  status = 0;
}

export function isRefusal(error: unknown, ...statuses: number[]): error is Refusal {
  return error instanceof Refusal && statuses.includes(error.status);
}

/** The one key varies with the error: `badRequest`, `itemNotFound`, `overLimit` and so on. */
const Fault = z.record(z.string(), z.object({ message: z.string() }));

const KNOWN_FAULTS: readonly (readonly [RegExp, FailureCode, fix: string])[] = [
  [/Volume type .* could not be found/i, "NotFound", "Set the class's type to one from `openstack volume type list`."],
  [
    /Availability zone .* is invalid/i,
    "NotFound",
    "Set the class's availability to one from `openstack availability zone list --volume`.",
  ],
  [
    /must be in the same availability zone as the (snapshot|source)/i,
    "Refused",
    "This cloud copies a volume only within its zone. Use a class whose availability is the source's zone, or has none.",
  ],
  [
    /requested type is not compatible/i,
    "Refused",
    "Cinder copies to another type only if both have the same volume_backend_name and encryption. Use a class that has the source's type, or none.",
  ],
  [
    /not in the same availability.zone/i,
    "Refused",
    "Run the pod on a node in the volume's zone. For new volumes, set the class's availability to the nodes' zone.",
  ],
  [/maximum allowed number of disk|too many disk/i, "NodeFull", "Run the pod on a node with fewer volumes."],
  [
    /Service is unavailable/i,
    "Busy",
    "The server's compute host is down, and its guest may still be writing. An administrator must bring the host back (`openstack compute service list`), or fence it and run `openstack server evacuate`.",
  ],
];

const BY_STATUS: Readonly<Record<number, readonly [FailureCode, fix: string]>> = {
  403: ["Permission", "Give the Secret's user or application credential the member role in the project."],
  413: ["NoSpace", "Ask for less, delete volumes that are not needed, or have the project's quota raised."],
  429: ["Busy", "Stowage retries by itself. If this lasts, have the cloud's rate limit raised."],
};

export function addressSettingOf(product: Product): string {
  return product === "Keystone" ? "the Secret's auth URL" : "its address in Keystone's catalog";
}

export function faultIn({ status, text }: HttpReply): string | undefined {
  return status >= 400 ? Object.values(parseJson(Fault, text) ?? {})[0]?.message : undefined;
}

/** The id under which the services' logs and messages list a request. */
export function requestIdOf({ headers }: HttpReply): string | undefined {
  return /^req-[\da-f-]{36}/.exec(headers["x-openstack-request-id"] ?? "")?.[0];
}

/** Classifies a reply that is not the expected success. */
export function failureOf(product: Product, operation: string, reply: HttpReply, quote: Quote): Failure {
  const { status } = reply;
  const words = faultIn(reply);
  if (words === undefined) return strayReply({ product, address: addressSettingOf(product) }, operation, reply, quote);

  const seeLog = `Stowage retries by itself. If this lasts, an administrator finds the cause in ${product}'s log.`;
  const [code, fix] = BY_STATUS[status] ?? (["Refused", seeLog] as const);
  const [, knownCode = code, knownFix = fix] = KNOWN_FAULTS.find(([pattern]) => pattern.test(words)) ?? [];
  // A request id would make each repeat of one fault a new event.
  const steady = words.replace(/\s*\(Request-ID: [^)]*\)/g, "");
  const refusal = new Refusal(knownCode, `${product} refused ${operation} (HTTP ${status}): ${quote(steady)}`, {
    fix: knownFix,
    outcome: status < 500 ? "known" : "unknown-delivered",
  });
  return Object.assign(refusal, { status });
}
