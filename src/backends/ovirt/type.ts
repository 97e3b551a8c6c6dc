import { KeyedMutex } from "../../base/keyed-mutex.ts";
import type { Backend, BackendType, BackendContext, Volume } from "../backend.ts";
import { Limiter } from "../limiter.ts";
import { createAttacher } from "./attacher.ts";
import { checkEngine } from "./check.ts";
import { readConnection } from "./connection.ts";
import { createDisk } from "./create.ts";
import { Domains } from "./domains.ts";
import { Engine } from "./engine.ts";
import { createExpander } from "./expander.ts";
import { settleCreate } from "./generations.ts";
import { idOf } from "./identity.ts";
import { DEFAULT_FS_TYPE, DOMAIN, PARAMETERS, parseParameters, type Settings } from "./class-parameters.ts";
import { removeDisk } from "./remove.ts";
import { findDisk, listVolumes, volumeOf } from "./resources.ts";

/** The engine looks at its storage tasks only every ten seconds, so a batch needs many at once. */
const JOBS_PER_ENGINE = 20;

/** What all logins to one engine share. */
interface BackendRef {
  limiter: Limiter;
  /** By disk. The engine takes no lock of its own, so two creates at once could both pass. */
  creates: KeyedMutex;
}

export function ovirtTypes(context: BackendContext): BackendType[] {
  const sites = new Map<string, BackendRef>();
  const backends = new Map<string, Backend<Settings>>();
  const driver: BackendType<Settings> = {
    name: "ovirt",
    parameters: PARAMETERS,
    impliedBy: DOMAIN,
    secretKeys: ["ovirt_url", "ovirt_username", "ovirt_password"],
    accessKind: "csi",
    accessModes: ["ReadWriteOnce", "ReadWriteOncePod"],
    isBlockDevice: true,
    defaultFsType: DEFAULT_FS_TYPE,
    parseParameters,
    open(_endpoint, credentials) {
      const connection = readConnection(credentials);
      const site = pooled(sites, connection.origin + connection.root, () => ({
        limiter: new Limiter(JOBS_PER_ENGINE),
        creates: new KeyedMutex(),
      }));
      return pooled(backends, JSON.stringify(connection), () => createBackend(new Engine(connection, context), site));
    },
  };
  return [driver];
}

function createBackend(engine: Engine, { limiter, creates }: BackendRef): Backend<Settings> {
  const domains = new Domains(engine);
  return {
    limiter,
    async ready(call): Promise<number> {
      await engine.ready(call);
      return Date.now();
    },
    create: (spec, job) =>
      creates.run(idOf("disk", spec.owner, 0), job.signal, () => createDisk(engine, domains, spec, job)),
    settle: (owner, call) => settleCreate(engine, domains, owner, call),
    async inspect(id, call): Promise<Volume | undefined> {
      const disk = await findDisk(engine, id, call);
      return disk && volumeOf(disk);
    },
    remove: (volume, job) => removeDisk(engine, domains, volume, job),
    list: (call) => listVolumes(engine, call),
    check: (settings, call) => checkEngine(engine, settings, call),
    expander: createExpander(engine),
    attacher: createAttacher(engine),
  };
}

function pooled<T>(pool: Map<string, T>, key: string, make: () => T): T {
  const value = pool.get(key) ?? make();
  pool.set(key, value);
  return value;
}
