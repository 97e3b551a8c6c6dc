// Cinder's lists, read to their last page.
import * as z from "zod/mini";
import { Failure } from "../../base/failure.ts";
import type { Call } from "../backend.ts";
import type { RestRequest } from "../shared/rest.ts";
import { isRefusal } from "./replies.ts";
import type { Service } from "./service.ts";

const MOST_RESTARTS = 5;

const Links = z.array(z.object({ rel: z.string(), href: z.string() }));

/** The items under `key`. Cinder may ignore a filter in the query, so callers check each item themselves. */
export async function listAll<T>(
  cinder: Service,
  request: RestRequest,
  key: string,
  item: z.ZodMiniType<T>,
  call: Call,
): Promise<T[]> {
  const Page = z.looseObject({ [key]: z.array(item) });
  let items: T[] = [];
  let markers: string[] = [];
  for (let restarts = 0; ;) {
    const marker = markers.at(-1);
    try {
      const page = await cinder.read(
        { ...request, query: { ...request.query, ...(marker && { marker }) } },
        Page,
        call,
      );
      items.push(...(page[key] as T[]));
      const next = nextMarker(page);
      if (!next) return items;
      if (markers.includes(next)) throw endless(request);
      markers.push(next);
    } catch (error) {
      // The item at which the last page ended has been deleted since.
      if (!marker || !isRefusal(error, 404) || restarts++ === MOST_RESTARTS) throw error;
      [items, markers] = [[], []];
    }
  }
}

/**
 * Only the marker is taken from the link. Its address is often an internal one, to which the token must not be sent.
 */
function nextMarker(page: Record<string, unknown>): string | undefined {
  const [, links] = Object.entries(page).find(([name]) => name.endsWith("_links")) ?? [];
  const next = Links.safeParse(links).data?.find(({ rel }) => rel === "next");
  return new URLSearchParams(next?.href.split("?")[1]).get("marker") ?? undefined;
}

function endless({ route }: RestRequest): Failure {
  return new Failure("BadReply", `Cinder's pages of GET ${route} go round in a circle`, {
    fix: "Check that no proxy in front of Cinder drops a request's query or caches replies.",
  });
}
