import type * as z from "zod/mini";

/** `undefined` unless the text is JSON that fits the schema. */
export function parseJson<T>(schema: z.ZodMiniType<T>, text: string | undefined): T | undefined {
  if (text === undefined) return undefined;
  try {
    return schema.safeParse(JSON.parse(text)).data;
  } catch {
    return undefined;
  }
}
