import * as z from "zod/mini";
import { Failure, invalid } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import type { Call } from "../backend.ts";
import { listAll } from "./lists.ts";
import type { Service } from "./service.ts";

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

/** `undefined` where Cinder does not say. */
export function isMultiattach({ extra_specs: specs }: VolumeType): boolean | undefined {
  return specs ? specs.multiattach === "<is> True" : undefined;
}

/** `undefined` for a type that every zone may have. */
export function zonesOfType({ extra_specs: specs }: VolumeType): string[] | undefined {
  const listed = specs?.["RESKEY:availability_zones"];
  return typeof listed === "string" ? listed.split(",").flatMap((zone) => zone.trim() || []) : undefined;
}

export async function requireMultiattach(cinder: Service, typed: string | undefined, call: Call): Promise<void> {
  const type = await findType(cinder, typed, call);
  if (!type || isMultiattach(type) !== false) return;
  throw invalid(
    `volumes of type ${excerpt(type.name, 80)} cannot be attached to several servers`,
    'Recreate the claim with ReadWriteOnce, or with a class whose type has the property multiattach="<is> True".',
  );
}
