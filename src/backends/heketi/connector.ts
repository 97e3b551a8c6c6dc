import { invalid } from "../../base/failure.ts";
import type { BackendContext } from "../backend-type.ts";
import type { Backend } from "../backend.ts";
import type { Connector } from "../shared/connector.ts";
import { Limiter } from "../shared/limiter.ts";
import { Pool } from "../shared/pool.ts";
import { withoutRepeats } from "../shared/progress.ts";
import { blockKind } from "./block.ts";
import { Catalog } from "./catalog.ts";
import { checkHeketi, roomIn } from "./checks.ts";
import { normalizeUrl } from "./class-parameters.ts";
import { ServerClock } from "./clock.ts";
import type { Connection } from "./connection.ts";
import { fileKind } from "./file.ts";
import { awaitExpansion, findVolumes } from "./find.ts";
import { JobRunner } from "./jobs.ts";
import type { CommonSettings, Kind } from "./kind.ts";
import { readLogin, type Login } from "./login.ts";
import { Operations } from "./operations.ts";
import { createVolume, expandVolume } from "./provision.ts";
import { removeVolume } from "./remove.ts";
import { Session } from "./session.ts";
import { Topology } from "./topology.ts";

/** Heketi's default limit on operations in flight. */
const JOBS_PER_SERVER = 8;

type Backends = Record<Kind["name"], Backend<CommonSettings>> & Pick<Backend, "close">;

/** What every class and login at one address shares. */
interface Server {
  limiter: Limiter;
  jobs: JobRunner;
  clock: ServerClock;
}

export function createConnector(context: BackendContext): Connector<Backends> {
  const pool = new Pool<Server, Backends>(newServer);
  return {
    open(endpoint, credentials) {
      if (!endpoint.url) throw invalid("no Heketi address is recorded", "Set resturl.");
      const [url, login] = [normalizeUrl(endpoint.url), readLogin(endpoint, credentials)];
      return pool.open(url, login, (server) => connect(url, server, login, context));
    },
  };
}

function newServer(): Server {
  const limiter = new Limiter(JOBS_PER_SERVER);
  return { limiter, jobs: new JobRunner(limiter), clock: new ServerClock() };
}

function connect(url: string, { limiter, jobs, clock }: Server, login: Login, context: BackendContext): Backends {
  const session = new Session(url, login, clock, (...request) => context.observe("heketi", ...request));
  const [operations, topology] = [new Operations(session, jobs), new Topology(session)];
  const shared = { jobs, session, operations, topology, insecure: login.insecure };
  const serve = (kind: Kind): Backend<CommonSettings> =>
    backendOver({ ...shared, kind, catalog: new Catalog(session, kind) }, limiter);
  return { block: serve(blockKind), file: serve(fileKind) };
}

function backendOver(connection: Connection, limiter: Limiter): Backend<CommonSettings> {
  const { session, catalog, topology, kind } = connection;
  return {
    queue: limiter,
    ready: ({ signal }) => session.health.require(signal),
    serverTime: () => session.clock.now(),
    volumes: {
      create: (spec, change) => createVolume(connection, spec, withoutRepeats(change)),
      find: (owner, call) => findVolumes(connection, owner, withoutRepeats(call)),
      get: (id, { signal }) => catalog.get(id, signal),
      list: (call) => catalog.list(call),
      remove: (volume, job) => removeVolume(connection, volume, withoutRepeats(job)),
    },
    expander: {
      awaitEarlier: (volume, earlier, call) => awaitExpansion(connection, volume, earlier, withoutRepeats(call)),
      expand: (volume, bytes, change) => expandVolume(connection, volume, bytes, withoutRepeats(change)),
    },
    freeBytes: async (settings, { signal }) => roomIn(await topology.clusters(signal), kind, settings),
    check: (settings, call) => checkHeketi(connection, settings, call),
  };
}
