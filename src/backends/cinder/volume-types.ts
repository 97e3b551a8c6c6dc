import { LRUCache } from "lru-cache";
import * as z from "zod/mini";
import { ONE_NODE_INSTEAD } from "../../access/modes.ts";
import { abortable, UNINTERRUPTED } from "../../base/async.ts";
import { Failure, invalid } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import type { Call } from "../backend.ts";
import { listAll } from "./lists.ts";
import { isRefusal } from "./replies.ts";
import type { Service } from "./service.ts";

/** Long enough for a batch of claims to share one request. */
const LIFETIME_MS = 5_000;

const VolumeType = z.object({
  id: z.string(),
  name: z.string(),
  /** Hidden from members before the Xena release. */
  extra_specs: z.nullish(z.record(z.string(), z.unknown())),
});
export type VolumeType = z.infer<typeof VolumeType>;

/** The type of that name or id, or else the project's default, which an old cloud may lack. */
export async function findType(
  cinder: Service,
  typed: string | undefined,
  call: Call,
): Promise<VolumeType | undefined> {
  if (typed === undefined) {
    return (await cinder.find({ route: "/types/default" }, z.object({ volume_type: VolumeType }), call))?.volume_type;
  }
  const types = await listAll(cinder, { route: "/types" }, "volume_types", VolumeType, call);
  const type = types.find(({ id, name }) => [id, name.toLowerCase()].includes(typed.toLowerCase()));
  if (type) return type;
  throw new Failure("NotFound", `Cinder has no volume type "${excerpt(typed, 80)}" for this project`, {
    fix: `Set the class's type to one of: ${excerpt(types.map(({ name }) => name).join(", "))}.`,
  });
}

export class VolumeTypes {
  /** By the name or id that was asked for, which is empty for the project's default. */
  readonly #recent: LRUCache<string, { type?: VolumeType }>;

  constructor(cinder: Service) {
    this.#recent = new LRUCache({
      max: 100,
      ttl: LIFETIME_MS,
      ignoreFetchAbort: true,
      fetchMethod: (typed) =>
        findType(cinder, typed || undefined, { signal: UNINTERRUPTED }).then(
          (type) => ({ type }),
          (error: unknown) => (isRefusal(error, 403) ? {} : Promise.reject(error)),
        ),
    });
  }

  /** Like `findType`, but `undefined` also where the cloud's policy hides types, which must not stop a create. */
  async recent(typed: string | undefined, { signal }: Call): Promise<VolumeType | undefined> {
    return (await abortable(this.#recent.forceFetch(typed ?? ""), signal)).type;
  }
}

/** `undefined` where Cinder does not say. */
export function isMultiattach({ extra_specs: specs }: VolumeType): boolean | undefined {
  return specs ? specs.multiattach === "<is> True" : undefined;
}

/** `undefined` for a type that every zone may have. */
export function zonesOfType({ extra_specs: specs }: VolumeType): string[] | undefined {
  const listed = specs?.["RESKEY:availability_zones"];
  return typeof listed === "string" ? listed.split(",").flatMap((zone) => zone.trim() || []) : undefined;
}

export function notMultiattach(typeName: string): Failure {
  return invalid(
    `volumes of type ${excerpt(typeName, 80)} cannot be attached to several servers`,
    `Use a class whose type has the property multiattach="<is> True". ${ONE_NODE_INSTEAD}`,
  );
}
