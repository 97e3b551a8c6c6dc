import { LRUCache } from "lru-cache";
import { invalid } from "../../base/failure.ts";
import type { Backend, Credentials, BackendType, BackendContext, Endpoint } from "../backend.ts";
import { withoutRepeats } from "../progress.ts";
import { Limiter } from "../limiter.ts";
import { blockClass, blockKind } from "./block.ts";
import { Catalog } from "./catalog.ts";
import { checkHeketi } from "./checks.ts";
import { normalizeUrl } from "./class-parameters.ts";
import { ServerClock } from "./clock.ts";
import type { Connection } from "./connection.ts";
import { fileClass, fileKind } from "./file.ts";
import { JobRunner } from "./jobs.ts";
import type { CommonSettings, Kind } from "./kind.ts";
import { readLogin, type Login } from "./login.ts";
import { Operations } from "./operations.ts";
import { createVolume, expandVolume } from "./provision.ts";
import { removeVolume } from "./remove.ts";
import { Session } from "./session.ts";
import { settleCreate, settleExpansion } from "./find.ts";
import { Topology } from "./topology.ts";

/** Heketi's default limit on operations in flight. */
const SLOTS = 8;
/** Each change to a Secret leaves a login behind. */
const MOST_LOGINS = 32;

type Backends = Record<Kind["name"], Backend<CommonSettings>>;

/** What every class and login at one address shares. */
interface Server {
  limiter: Limiter;
  jobs: JobRunner;
  clock: ServerClock;
  logins: LRUCache<string, Backends>;
}

export function heketiTypes(context: BackendContext): BackendType[] {
  const servers = new Map<string, Server>();

  function open(endpoint: Endpoint, credentials: Credentials): Backends {
    if (!endpoint.url) throw invalid("no Heketi address is recorded", "Set resturl.");
    const url = normalizeUrl(endpoint.url);
    const server = servers.get(url) ?? newServer();
    servers.set(url, server);
    const login = readLogin(endpoint, credentials);
    const key = JSON.stringify(login);
    const backends = server.logins.get(key) ?? connect(url, server, login, context);
    server.logins.set(key, backends);
    return backends;
  }

  const block: BackendType<CommonSettings> = { ...blockClass, open: (...login) => open(...login).block };
  const file: BackendType<CommonSettings> = { ...fileClass, open: (...login) => open(...login).file };
  return [block, file];
}

function newServer(): Server {
  const limiter = new Limiter(SLOTS);
  return {
    limiter,
    jobs: new JobRunner(limiter),
    clock: new ServerClock(),
    logins: new LRUCache({ max: MOST_LOGINS }),
  };
}

function connect(url: string, { limiter, jobs, clock }: Server, login: Login, context: BackendContext): Backends {
  const session = new Session(url, login, clock, (...request) => context.observe("heketi", ...request));
  const [operations, topology] = [new Operations(session, jobs), new Topology(session)];
  const shared = { limiter, jobs, session, operations, topology, insecure: login.insecure };
  const serve = (kind: Kind): Backend<CommonSettings> =>
    backendOver({ ...shared, kind, catalog: new Catalog(session, kind) });
  return { block: serve(blockKind), file: serve(fileKind) };
}

function backendOver(connection: Connection): Backend<CommonSettings> {
  const { limiter, session, catalog } = connection;
  return {
    limiter,
    ready: ({ signal }) => session.ready(signal),
    create: (spec, job) => createVolume(connection, spec, withoutRepeats(job)),
    settle: (owner, call) => settleCreate(connection, owner, withoutRepeats(call)),
    inspect: (id, { signal }) => catalog.inspect(id, signal),
    remove: (volume, job) => removeVolume(connection, volume, withoutRepeats(job)),
    list: ({ signal }) => catalog.list(signal),
    check: (settings, call) => checkHeketi(connection, settings, call),
    expander: {
      settle: (volume, call) => settleExpansion(connection, volume, withoutRepeats(call)),
      expand: (volume, bytes, job) => expandVolume(connection, volume, bytes, withoutRepeats(job)),
    },
  };
}
