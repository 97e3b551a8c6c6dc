// Building blocks for the schemas of decoded replies, in which every leaf is text.
import * as z from "zod/mini";
import { Ref } from "./xml.ts";

export const ref = z.instanceof(Ref);
export const integer = z.pipe(z.string().check(z.regex(/^-?\d+$/)), z.transform(Number));
export const flag = z.stringbool();
/** vSphere wraps an id in an element of its own. */
export const wrappedId = z.pipe(
  z.object({ id: z.string() }),
  z.transform(({ id }) => id),
);

/** An element that may be absent or repeated. */
export function many<T>(item: z.ZodMiniType<T>): z.ZodMiniType<T[]> {
  const asArray = z.transform((value: unknown): unknown[] => [value ?? []].flat());
  return z.pipe(z.pipe(z.optional(z.unknown()), asArray), z.array(item)) as z.ZodMiniType<T[]>;
}

/** A disk's present file, and then each file that it had before a snapshot. */
export function chainOf<File extends { parent?: File }>(file: File | undefined): File[] {
  return file ? [file, ...chainOf(file.parent)] : [];
}
