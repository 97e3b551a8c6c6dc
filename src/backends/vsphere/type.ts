import { MIB } from "../../base/quantity.ts";
import { SINGLE_NODE_MODES, type BackendContext, type BackendType } from "../backend-type.ts";
import type { Backend, Listing, Volume } from "../backend.ts";
import { Limiter } from "../limiter.ts";
import { Pool } from "../pool.ts";
import { createAttacher } from "./attacher.ts";
import { checkVcenter } from "./check.ts";
import {
  DEFAULT_FS_TYPE,
  OWN_PARAMETERS,
  PARAMETERS,
  parseParameters,
  SECRET_PARAMETERS,
  type Settings,
} from "./class-parameters.ts";
import { CONFIG_KEY, readConnection, VARIABLES } from "./connection.ts";
import { planCopy } from "./copies.ts";
import { createDisk, findDisks, planEmptyDisk } from "./create.ts";
import { createExpander } from "./expander.ts";
import { parseId, parseSnapshotId } from "./identity.ts";
import { inventoryOf, type Inventory } from "./inventory.ts";
import { CSI_DRIVER, IN_TREE_PLUGIN, readLegacyPV } from "./legacy-pvs.ts";
import { freeBytesFor } from "./placement.ts";
import { removeDisk } from "./remove.ts";
import { volumeOf } from "./resources.ts";
import { Snapshots } from "./snapshots.ts";
import { createTopology } from "./topology.ts";
import { Vcenter } from "./vcenter.ts";

/** vCenter queues what its hosts cannot take at once, and lists only its last 200 tasks. */
const TASKS_PER_VCENTER = 16;

export function vsphereTypes(context: BackendContext): BackendType[] {
  const pool = new Pool<Limiter, Backend<Settings>>(() => new Limiter(TASKS_PER_VCENTER));
  const type: BackendType<Settings> = {
    name: "vsphere",
    parameters: PARAMETERS,
    impliedBy: OWN_PARAMETERS,
    connectionParameters: SECRET_PARAMETERS,
    secretKeys: [CONFIG_KEY],
    replaces: { csiDriver: CSI_DRIVER, inTreePlugin: IN_TREE_PLUGIN },
    variables: VARIABLES,
    access: "disk",
    accessModes: { Filesystem: SINGLE_NODE_MODES, Block: SINGLE_NODE_MODES },
    sizeUnit: MIB,
    defaultFsType: DEFAULT_FS_TYPE,
    snapshots: { dependOnSource: true, parseId: parseSnapshotId },
    parseId,
    readLegacyPV,
    parseParameters,
    open(_endpoint, credentials) {
      const connection = readConnection(credentials);
      return pool.open(connection.origin, connection, (limiter) =>
        createBackend(inventoryOf(new Vcenter(connection, context)), limiter),
      );
    },
    close: () => pool.close(),
  };
  return [type];
}

function createBackend(inventory: Inventory, limiter: Limiter): Backend<Settings> {
  const { vcenter, disks } = inventory;
  return {
    limiter,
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
        return { items: items.map(volumeOf), unreadable };
      },
      remove: (volume, job) => removeDisk(inventory, volume, job),
    },
    expander: createExpander(inventory),
    attacher: createAttacher(inventory),
    snapshots: new Snapshots(inventory),
    topology: createTopology(inventory),
    freeBytes: (settings, call) => freeBytesFor(inventory, { settings, nodes: call.nodes }, call),
    check: (settings, call) => checkVcenter(inventory, settings, call),
    close: () => vcenter.logOut(),
  };
}
