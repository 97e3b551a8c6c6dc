import { KeyedMutex } from "../../base/keyed-mutex.ts";
import type { BackendContext } from "../backend-type.ts";
import type { Backend, Volume } from "../backend.ts";
import type { Connector } from "../shared/connector.ts";
import { Limiter } from "../shared/limiter.ts";
import { Pool } from "../shared/pool.ts";
import { createAttacher } from "./attacher.ts";
import { checkEngine } from "./check.ts";
import type { Settings } from "./class-parameters.ts";
import { readConnection } from "./connection.ts";
import { awaitCopyable, createCopy, createSnapshots, findCopies } from "./copies.ts";
import { createDisk } from "./create.ts";
import { Engine } from "./engine.ts";
import { createExpander } from "./expander.ts";
import { findDisks } from "./generations.ts";
import { idOf } from "./identity.ts";
import { inventoryOf } from "./inventory.ts";
import { createModifier } from "./modifier.ts";
import { setOwner } from "./ownership.ts";
import { describeMisfit, finishCopy, placeVolume } from "./qualities.ts";
import { removeDisk } from "./remove.ts";
import { findDisk, listVolumes, volumeOf } from "./resources.ts";
import { createTopology, freeBytesFor } from "./topology.ts";

/** The engine looks at its storage tasks only every ten seconds, so a batch needs many at once. */
const JOBS_PER_ENGINE = 20;
/** The engine leaves some failed creates locked for good, and those must not hold up other claims. */
const SLOW_CREATE_MS = 30_000;

/** What all logins to one engine share. */
interface Shared {
  limiter: Limiter;
  /**
   * By disk id. The engine does not lock an id before it creates the disk, so two creates at once could both succeed.
   */
  creates: KeyedMutex;
}

export function createConnector(context: BackendContext): Connector<Backend<Settings>> {
  const pool = new Pool<Shared, Backend<Settings>>(() => ({
    limiter: new Limiter(JOBS_PER_ENGINE, SLOW_CREATE_MS),
    creates: new KeyedMutex(),
  }));
  return {
    open(_endpoint, credentials, rejections) {
      const connection = readConnection(credentials);
      return pool.open(connection.origin + connection.root, connection, (shared) =>
        createBackend(new Engine(connection, context, rejections), shared),
      );
    },
  };
}

function createBackend(engine: Engine, { limiter, creates }: Shared): Backend<Settings> {
  const inventory = inventoryOf(engine);
  return {
    queue: limiter,
    ready: async (call) => void (await engine.ready(call)),
    volumes: {
      async create(spec, change): Promise<Volume> {
        const { owner, source } = spec;
        if (!source)
          return creates.run(idOf("disk", owner, 0), change.signal, () => createDisk(inventory, spec, change));
        const target = await placeVolume(inventory, spec, change);
        return volumeOf(await createCopy(inventory, { sourceId: source.id, target }, { owner }, change));
      },
      find: async (owner, call) =>
        call.isCopy ? (await findCopies(inventory, { owner }, call)).map(volumeOf) : findDisks(inventory, owner, call),
      async get(id, call): Promise<Volume | undefined> {
        const disk = await findDisk(engine, id, call);
        return disk && volumeOf(disk);
      },
      list: (call) => listVolumes(engine, call),
      remove: (volume, job) => removeDisk(inventory, volume, job),
    },
    expander: createExpander(engine),
    modifier: createModifier(engine, inventory.domains),
    attacher: createAttacher(inventory),
    snapshots: createSnapshots(inventory),
    awaitCopyable: ({ id }, call) => awaitCopyable(engine, id, call),
    finishCopy: (copy, wanted, call) => finishCopy(inventory, copy, wanted, call),
    describeMisfit: (volume, wanted, call) => describeMisfit(inventory, volume, wanted, call),
    setOwner: ({ id }, owner, call) => setOwner(engine, id, owner, call),
    topology: createTopology(inventory),
    freeBytes: (settings, call) => freeBytesFor(inventory, settings, call),
    check: (settings, call) => checkEngine(engine, settings, call),
  };
}
