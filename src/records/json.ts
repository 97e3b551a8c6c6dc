import type * as z from "zod/mini";

/** JSON that people can edit: `undefined` unless it parses and fits the schema. */
export function parseJson<T>(schema: z.ZodMiniType<T>, text: string | undefined): T | undefined {
  if (text === undefined) return undefined;
  try {
    return schema.safeParse(JSON.parse(text)).data;
  } catch {
    return undefined;
  }
}
