import * as z from "zod/mini";
import { UNINTERRUPTED } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { GIB } from "../../base/quantity.ts";
import { excerpt } from "../../base/text.ts";
import type { Call } from "../backend.ts";
import { SharedRead } from "../shared/shared-read.ts";
import { readAll, readObjects } from "./properties.ts";
import { flag, integer, many, ref } from "./shapes.ts";
import type { Vcenter } from "./vcenter.ts";
import type { Ref } from "./xml.ts";

const DATACENTER = { type: "Datacenter", properties: z.object({ name: z.string(), datastore: many(ref) }) };
const Mount = z.object({
  key: ref,
  mountInfo: z.object({ accessMode: z.string(), mounted: z.optional(flag), accessible: z.optional(flag) }),
});
const Summary = z.object({
  name: z.string(),
  /** vCenter guarantees the URL only while the datastore is accessible. */
  url: z.optional(z.string()),
  freeSpace: integer,
  accessible: flag,
  maintenanceMode: z.optional(z.string()),
});
const DATASTORE = { type: "Datastore", properties: z.object({ summary: Summary, host: many(Mount) }) };

export interface Datastore {
  ref: Ref;
  datacenter: Ref;
  name: string;
  /** Unlike the name and the reference, the URL stays the same after a rename and in a new vCenter. */
  url: string;
  freeBytes: number;
  isAccessible: boolean;
  isInMaintenance: boolean;
  /** The hosts that have mounted it for writing, and whether each reaches it now. */
  hosts: Map<string, boolean>;
}

/** The datastores in the datacenters that the Secret names, or in all. */
export class Datastores {
  readonly #vcenter: Vcenter;
  readonly #all = new SharedRead(0, () => this.#read({ signal: UNINTERRUPTED }));

  constructor(vcenter: Vcenter) {
    this.#vcenter = vcenter;
  }

  all({ signal }: Call): Promise<Datastore[]> {
    return this.#all.get(undefined, signal);
  }

  async #read(call: Call): Promise<Datastore[]> {
    const wanted = this.#vcenter.connection.datacenters;
    const visible = await readAll(this.#vcenter, DATACENTER, call);
    const unknown = wanted.find((name) => !visible.some((datacenter) => datacenter.name === name));
    if (unknown !== undefined) {
      throw new Failure("InvalidInput", `vCenter shows this user no datacenter "${excerpt(unknown, 80)}"`, {
        fix: `Correct datacenters in csi-vsphere.conf, or give the user the Read-only role there. It sees ${namesOf(visible)}.`,
      });
    }
    const datacenters = visible.filter(({ name }) => wanted.length === 0 || wanted.includes(name));
    const homes = new Map(datacenters.flatMap((one) => one.datastore.map(({ id }) => [id, one.ref] as const)));
    const refs = datacenters.flatMap(({ datastore }) => datastore);

    // Storage that is mounted in two datacenters is listed by each.
    const byUrl = new Map<string, Datastore>();
    for (const { ref: self, summary, host } of await readObjects(this.#vcenter, DATASTORE, refs, call)) {
      const url = summary.url || self.id;
      const datastore = byUrl.get(url) ?? {
        ref: self,
        datacenter: homes.get(self.id) as Ref,
        name: summary.name,
        url,
        freeBytes: summary.freeSpace,
        isAccessible: summary.accessible,
        isInMaintenance: (summary.maintenanceMode ?? "normal") !== "normal",
        hosts: new Map(),
      };
      for (const { key, mountInfo } of host) {
        const { accessMode, mounted = true, accessible = true } = mountInfo;
        if (mounted && accessMode === "readWrite") datastore.hosts.set(key.id, accessible);
      }
      byUrl.set(url, datastore);
    }
    return [...byUrl.values()];
  }
}

export function namesOf(objects: readonly { name: string }[]): string {
  return excerpt(objects.map(({ name }) => name).join(", "), 200) || "none";
}

export function requireRoom(datastore: Datastore, bytes: number, isThin: boolean): void {
  const noRoom = checkRoom(datastore, bytes, isThin);
  if (noRoom) throw noRoom;
}

/** Why the datastore could not take that many more bytes, if it could not. A thin disk takes them only when written. */
export function checkRoom(datastore: Datastore, bytes: number, isThin: boolean): Failure | undefined {
  const { name, isAccessible, isInMaintenance, freeBytes } = datastore;
  if (!isAccessible) {
    return new Failure("Refused", `datastore ${name} is not accessible`, {
      fix: "Reconnect it, or its hosts, in vCenter.",
    });
  }
  if (isInMaintenance) {
    return new Failure("Refused", `datastore ${name} is in maintenance mode`, {
      fix: "End its maintenance in vCenter.",
    });
  }
  if (isThin ? freeBytes > 0 : freeBytes >= bytes) return undefined;
  const needed = isThin ? "" : `, and ${Math.ceil(bytes / GIB)} GiB are needed`;
  // The free space is left out, so that the same wait keeps the same words.
  return new Failure("NoSpace", `datastore ${name} has too little free space${needed}`, {
    fix: "Free or add space on the datastore.",
  });
}
