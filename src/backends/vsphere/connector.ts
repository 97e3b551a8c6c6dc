import * as z from "zod/mini";
import type { BackendContext } from "../backend-type.ts";
import type { Backend, Listing, Volume } from "../backend.ts";
import type { Connector } from "../shared/connector.ts";
import { Limiter } from "../shared/limiter.ts";
import { Pool } from "../shared/pool.ts";
import { createAttacher } from "./attacher.ts";
import { checkVcenter } from "./check.ts";
import type { Settings } from "./class-parameters.ts";
import { readConnection } from "./connection.ts";
import { planCopy } from "./copies.ts";
import { createDisk, findDisks, planEmptyDisk } from "./create.ts";
import { createExpander } from "./expander.ts";
import { diskNameOf, withCurrentOwner } from "./identity.ts";
import { inventoryOf, type Inventory } from "./inventory.ts";
import { describeMisfit } from "./misfit.ts";
import { createModifier } from "./modifier.ts";
import { freeBytesFor } from "./placement.ts";
import { requireDisk } from "./proofs.ts";
import { removeDisk } from "./remove.ts";
import { about, volumeOf } from "./resources.ts";
import { Snapshots } from "./snapshots.ts";
import { createTopology } from "./topology.ts";
import { Vcenter } from "./vcenter.ts";

/** vCenter queues what its hosts cannot take at once, and lists only its last 200 tasks. */
const TASKS_PER_VCENTER = 16;

export function createConnector(context: BackendContext): Connector<Backend<Settings>> {
  const pool = new Pool<Limiter, Backend<Settings>>(() => new Limiter(TASKS_PER_VCENTER));
  return {
    open(endpoint, credentials, rejections) {
      const connection = readConnection(credentials, endpoint.user);
      return pool.open(connection.origin, connection, (limiter) =>
        createBackend(inventoryOf(new Vcenter(connection, context, rejections)), limiter),
      );
    },
    close: () => pool.close(),
  };
}

function createBackend(inventory: Inventory, limiter: Limiter): Backend<Settings> {
  const { vcenter, disks } = inventory;
  return {
    queue: limiter,
    ready: (call) => vcenter.ready(call),
    volumes: {
      async create(spec, change): Promise<Volume> {
        const { source } = spec;
        const creation = source ? planCopy(inventory, spec, source, change) : planEmptyDisk(inventory, spec, change);
        return createDisk(inventory, spec.owner, await creation, change);
      },
      find: (owner, call) => findDisks(inventory, owner, call),
      async get(id, call): Promise<Volume | undefined> {
        const disk = await disks.get(id, call);
        return disk && volumeOf(disk);
      },
      async list(call): Promise<Listing<Volume>> {
        const { items, unreadable } = await disks.list(call);
        return {
          items: items.map((disk) => ({ ...volumeOf(disk), ...(disk.consumers.length > 0 && { seemsHeld: true }) })),
          unreadable,
        };
      },
      remove: (volume, job) => removeDisk(inventory, volume, job),
    },
    expander: createExpander(inventory),
    modifier: createModifier(inventory),
    attacher: createAttacher(inventory),
    snapshots: new Snapshots(inventory),
    describeMisfit: ({ id }, { settings }, call) => describeMisfit(inventory, id, settings, call),
    async setOwner({ id }, owner, call): Promise<void> {
      const disk = await requireDisk(inventory, id, call);
      if (!disk.owner) return;
      const name = withCurrentOwner(diskNameOf(disk.owner), owner);
      await vcenter.call("RenameVStorageObject", about(disk, { name }), z.unknown(), call);
    },
    useRecordedNames: (names) => void (disks.recordedNames = names),
    topology: createTopology(inventory),
    freeBytes: (settings, call) => freeBytesFor(inventory, { settings, nodes: call.nodes }, call),
    check: (settings, call) => checkVcenter(inventory, settings, call),
    close: () => vcenter.logOut(),
  };
}
