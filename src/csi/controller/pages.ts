import * as z from "zod/mini";
import { Failure } from "../../base/failure.ts";

export const Paged = z.object({
  maxEntries: z.optional(z.number().check(z.minimum(0, "is negative"))),
  startingToken: z.optional(z.string()),
});

/** A page starts after an id, not at an index, so that deletions between pages skip nothing. */
const PAGE_AFTER = "after:";

export async function pageOf<T extends { id: string }>(
  { maxEntries, startingToken }: z.infer<typeof Paged>,
  list: () => Promise<T[]>,
  entryOf: (item: T) => object,
): Promise<object> {
  const token = startingToken || PAGE_AFTER;
  if (!token.startsWith(PAGE_AFTER)) {
    throw new Failure("Conflict", "starting_token is not one that this plugin gave", { fix: "Start without one." });
  }
  const rest = (await list())
    .filter(({ id }) => id > token.slice(PAGE_AFTER.length))
    .toSorted((one, other) => (one.id < other.id ? -1 : 1));
  const page = rest.slice(0, maxEntries || undefined);
  return { entries: page.map(entryOf), nextToken: page.length < rest.length ? `${PAGE_AFTER}${page.at(-1)?.id}` : "" };
}
