// Reading the properties of managed objects, through vCenter's property collector.
import * as z from "zod/mini";
import { Failure } from "../../base/failure.ts";
import type { Call } from "../backend.ts";
import { CHECK_ADDRESS, Fault, ignoring, LocalizedFault } from "./faults.ts";
import { many, ref } from "./shapes.ts";
import { SessionEnded, type Send, type Session, type Vcenter } from "./vcenter.ts";
import type { Fields, Ref } from "./xml.ts";

/** A page of VMs with all their devices stays far below the limit on a reply's size. */
const PAGE_SIZE = 100;

const ObjectContent = z.object({
  obj: ref,
  propSet: many(z.object({ name: z.string(), val: z.unknown() })),
  missingSet: many(z.object({ path: z.string(), fault: LocalizedFault })),
});
type ObjectContent = z.infer<typeof ObjectContent>;
/** With nothing to report, vCenter sends no page at all, and its simulator sends an empty one. */
const Page = z.union([
  z.object({ token: z.optional(z.string()), objects: many(ObjectContent) }),
  z.pipe(
    z.optional(z.literal("")),
    z.transform(() => ({ token: undefined, objects: [] })),
  ),
]);

/** A type of managed object, and the properties to read: the schema's keys are their paths. */
export interface Selection<T> {
  type: string;
  properties: z.ZodMiniType<T> & { shape: object };
  pageSize?: number;
}

export type Found<T> = T & { ref: Ref };

/** Those of the objects that still exist. */
export function readObjects<T>(
  vcenter: Vcenter,
  selection: Selection<T>,
  refs: readonly Ref[],
  call: Call,
): Promise<Found<T>[]> {
  const objectSet = [...new Map(refs.map((obj) => [obj.id, { obj }])).values()];
  if (objectSet.length === 0) return Promise.resolve([]);
  return vcenter.inSession(call, (session, send) =>
    collect(vcenter, selection, session, send, { objectSet, reportMissingObjectsInResults: true }),
  );
}

/** Whether vCenter says that the object does not exist. For one that this user may not see, it gives another fault. */
export async function isDeleted(vcenter: Vcenter, obj: Ref, call: Call): Promise<boolean> {
  const selection = { type: obj.type, properties: z.object({ name: z.optional(z.string()) }) };
  try {
    await vcenter.inSession(call, (session, send) =>
      collect(vcenter, selection, session, send, { objectSet: { obj } }),
    );
  } catch (error) {
    if (error instanceof Fault && error.type === "ManagedObjectNotFound") return true;
    ignoring("NoPermission")(error);
  }
  return false;
}

/** The objects that another lists in its property `path`; none if that one no longer exists. */
export async function readListed<T>(
  vcenter: Vcenter,
  selection: Selection<T>,
  owner: (session: Session) => Ref,
  path: string,
  call: Call,
): Promise<Found<T>[]> {
  const reading = vcenter.inSession(call, (session, send) =>
    collect(vcenter, selection, session, send, listedBy(owner(session), path)),
  );
  return (await reading.catch(ignoring("ManagedObjectNotFound"))) ?? [];
}

/** Every object of the type that this user may see. */
export function readAll<T>(vcenter: Vcenter, selection: Selection<T>, call: Call): Promise<Found<T>[]> {
  return vcenter.inSession(call, async (session, send) => {
    const view = await viewOf(selection.type, session, send);
    return collect(vcenter, selection, session, send, listedBy(view, "view")).catch((error: unknown) => {
      // A view is destroyed with its session, so a missing view means that the session has ended.
      throw error instanceof Fault && error.type === "ManagedObjectNotFound" ? new SessionEnded() : error;
    });
  });
}

function listedBy(obj: Ref, path: string): Fields {
  return { objectSet: { obj, skip: true, selectSet: { $type: "TraversalSpec", type: obj.type, path, skip: false } } };
}

function viewOf(type: string, { views, viewManager, rootFolder }: Session, send: Send): Promise<Ref> {
  const fields = { _this: viewManager, container: rootFolder, type, recursive: true };
  const view = views.get(type) ?? send("CreateContainerView", fields, ref);
  views.set(type, view);
  view.catch(() => views.delete(type));
  return view;
}

async function collect<T>(
  vcenter: Vcenter,
  { type, properties, pageSize = PAGE_SIZE }: Selection<T>,
  { propertyCollector: _this }: Session,
  send: Send,
  filter: Fields,
): Promise<Found<T>[]> {
  const specSet = { propSet: { type, pathSet: Object.keys(properties.shape) }, ...filter };
  const found: Found<T>[] = [];
  let page = await send("RetrievePropertiesEx", { _this, specSet, options: { maxObjects: pageSize } }, Page);
  for (;;) {
    for (const { obj, propSet } of page.objects.filter((object) => exists(vcenter, object))) {
      const { data } = properties.safeParse(Object.fromEntries(propSet.map(({ name, val }) => [name, val])));
      if (!data)
        throw new Failure("BadReply", `vCenter describes ${obj.id} in an unexpected way`, { fix: CHECK_ADDRESS });
      found.push({ ...data, ref: obj });
    }
    if (!page.token) return found;
    page = await send("ContinueRetrievePropertiesEx", { _this, token: page.token }, Page);
  }
}

/** A property that could not be read is reported inside a successful reply, where it would pass for an empty one. */
function exists(vcenter: Vcenter, { obj, missingSet: [missing] }: ObjectContent): boolean {
  if (!missing) return true;
  const { $type } = missing.fault.fault;
  if ($type === "NotAuthenticated") throw new SessionEnded();
  if ($type === "ManagedObjectNotFound") return false;
  throw new Fault(`vCenter does not show ${missing.path} of ${obj.id}`, missing.fault, vcenter.quote);
}
