// One login to one OpenStack project, and the connections that its services share.
import { LRUCache } from "lru-cache";
import { UNINTERRUPTED } from "../../base/async.ts";
import { excerpt } from "../../base/text.ts";
import type { BackendContext } from "../backend-type.ts";
import type { Call } from "../backend.ts";
import { Health } from "../shared/health.ts";
import { HttpClient, type HttpReply } from "../shared/http.ts";
import { SharedLogin, type RejectionLog } from "../shared/login.ts";
import type { SharedRead } from "../shared/shared-read.ts";
import type { Connection } from "./connection.ts";
import { Keystone, type Session } from "./keystone.ts";
import type { Product, Quote } from "./replies.ts";
import type { Server } from "./servers.ts";
import { CINDER, NOVA, Service } from "./service.ts";
import { Volumes } from "./volumes.ts";
import { Zones } from "./zones.ts";

export class Cloud {
  readonly connection: Connection;
  readonly cinder: Service;
  readonly nova: Service;
  readonly volumes: Volumes;
  readonly zones: Zones = new Zones(this);
  /** By server id. No result is kept, only the read in progress. */
  readonly serverReads = new LRUCache<string, SharedRead<Server | undefined>>({ max: 100 });
  /** Of Keystone and Cinder. Volumes can be made and deleted while Nova is down. */
  readonly health = new Health(() => this.cinder.discover({ signal: UNINTERRUPTED }));
  readonly #context: BackendContext;
  readonly #login: SharedLogin<Session>;
  readonly #clients = new Map<string, HttpClient>();

  constructor(connection: Connection, context: BackendContext, rejections?: RejectionLog) {
    this.connection = connection;
    this.#context = context;
    const keystone = this.clientFor("Keystone", new URL(connection.authUrl));
    this.#login = new SharedLogin(new Keystone(connection, keystone, this.quote), rejections);
    this.cinder = new Service(CINDER, this, this.health);
    this.nova = new Service(NOVA, this);
    this.volumes = new Volumes(this.cinder);
  }

  readonly quote: Quote = (text) => {
    const secrets = [this.connection.secret, this.#login.current?.token ?? ""].filter(Boolean);
    const spellings = secrets.flatMap((secret) => [secret, JSON.stringify(secret).slice(1, -1)]);
    return excerpt(spellings.reduce((rest, secret) => rest.replaceAll(secret, "***"), text));
  };

  session({ signal }: Call): Promise<Session> {
    this.#dropAgedToken();
    return this.#login.session(signal);
  }

  /** A dead token gets 401 before any work is done, so the request is sent again with a new one. */
  withToken({ signal }: Call, send: (session: Session) => Promise<HttpReply>): Promise<HttpReply> {
    this.#dropAgedToken();
    return this.#login.use(signal, send, ({ status }) => status === 401);
  }

  clientFor(product: Product, { origin }: URL): HttpClient {
    const key = `${product} ${origin}`;
    const client =
      this.#clients.get(key) ??
      new HttpClient({
        product,
        origin,
        ...this.connection.tls,
        addressSetting: product === "Keystone" ? "the Secret's auth URL" : "its address in Keystone's catalog",
        caSetting: "the Secret's key ca.crt",
        observe: (operation, result, seconds) => this.#context.observe("cinder", operation, result, seconds),
      });
    this.#clients.set(key, client);
    return client;
  }

  #dropAgedToken(): void {
    const session = this.#login.current;
    if (session && Date.now() > session.renewAt) this.#login.discard(session);
  }
}
