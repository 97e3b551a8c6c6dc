// Logs in to Keystone, and finds the other services in the catalog that comes with a token.
import * as z from "zod/mini";
import { Failure } from "../../base/failure.ts";
import { parseJson } from "../../base/json.ts";
import { excerpt } from "../../base/text.ts";
import type { BackendContext } from "../backend-type.ts";
import { hideSecrets, type Quote } from "../shared/http-failures.ts";
import { HttpClient } from "../shared/http.ts";
import { RETRIED_RARELY, SharedLogin, type LoginSteps, type RejectionLog } from "../shared/login.ts";
import type { Connection } from "./connection.ts";
import { addressSettingOf, failureOf, faultIn, type Product } from "./replies.ts";

const OPERATION = "POST /auth/tokens";
/** Nova uses the caller's token until an attach has ended, so one that is near its end is not sent. */
const USED_SHARE_OF_LIFETIME = 0.8;

const CatalogEntry = z.object({
  type: z.string(),
  endpoints: z.array(
    z.object({
      url: z.string(),
      interface: z.string(),
      region_id: z.nullish(z.string()),
      region: z.nullish(z.string()),
    }),
  ),
});
const Issued = z.object({
  token: z.object({
    issued_at: z.string(),
    expires_at: z.string(),
    user: z.object({ name: z.string() }),
    project: z.optional(z.object({ id: z.string(), name: z.string() })),
    catalog: z.optional(z.array(CatalogEntry)),
  }),
});

export interface Session {
  token: string;
  /** On our own clock, which need not agree with Keystone's. */
  renewAt: number;
  userName: string;
  project: { id: string; name: string };
  catalog: z.infer<typeof CatalogEntry>[];
}

export class Keystone implements LoginSteps<Session> {
  readonly connection: Connection;
  readonly login: SharedLogin<Session>;
  readonly #context: BackendContext;
  readonly #clients = new Map<string, HttpClient>();

  constructor(connection: Connection, context: BackendContext, rejections?: RejectionLog) {
    this.connection = connection;
    this.#context = context;
    this.login = new SharedLogin(this, rejections);
  }

  readonly quote: Quote = (text) => excerpt(hideSecrets(text, [this.connection.secret, this.login.current?.token]));

  clientFor(product: Product, { origin }: URL): HttpClient {
    const key = `${product} ${origin}`;
    const client =
      this.#clients.get(key) ??
      new HttpClient({
        product,
        origin,
        ...this.connection.tls,
        addressSetting: addressSettingOf(product),
        caSetting: "the Secret's key ca.crt",
        observe: (operation, result, seconds) => this.#context.observe("cinder", operation, result, seconds),
      });
    this.#clients.set(key, client);
    return client;
  }

  isNearExpiry({ renewAt }: Session): boolean {
    return Date.now() > renewAt;
  }

  async logIn(): Promise<Session> {
    const askedAt = Date.now();
    const url = new URL(this.connection.authUrl);
    const reply = await this.clientFor("Keystone", url).send({
      method: "POST",
      path: `${url.pathname}/auth/tokens`,
      operation: OPERATION,
      headers: { Accept: "application/json", "Content-Type": "application/json" },
      body: JSON.stringify({ auth: this.connection.auth }),
    });
    const token = reply.headers["x-subject-token"];
    const issued = reply.status === 201 ? parseJson(Issued, reply.text)?.token : undefined;
    if (!token || !issued) {
      const words = faultIn(reply);
      // An application credential that does not exist gets 404. So does a wrong path, but not in these words.
      const isRejected = reply.status === 404 ? /could not find/i.test(words ?? "") : [400, 401].includes(reply.status);
      throw isRejected && words ? this.#rejection(words) : failureOf("Keystone", OPERATION, reply, this.quote);
    }
    // Cinder would show such a token no volumes, as if all had been deleted.
    if (!issued.project) {
      throw new Failure("Credentials", "Keystone's token is for no project", {
        fix: "Name the project in the Secret: tenant-id in cloud.conf, or project_id in clouds.yaml.",
      });
    }
    const lifetimeMs = Date.parse(issued.expires_at) - Date.parse(issued.issued_at);
    const renewAt = askedAt + lifetimeMs * USED_SHARE_OF_LIFETIME;
    return { token, renewAt, userName: issued.user.name, project: issued.project, catalog: issued.catalog ?? [] };
  }

  refusedAtOnce(): Failure {
    return new Failure("Credentials", "OpenStack refuses a token that Keystone has just issued", {
      fix: "Check that an application credential's access rules allow Cinder and Nova, and that no proxy drops the X-Auth-Token header.",
    });
  }

  #rejection(words: string): Failure {
    const { auth } = this.connection;
    const suspects = auth.identity.password
      ? "the user, password, project and domains in the Secret, and that the user has a role in the project"
      : "the application credential in the Secret, and that it has not expired or been deleted";
    return new Failure("Credentials", `Keystone rejected the login: ${this.quote(words)}`, {
      fix: `Check ${suspects}. ${RETRIED_RARELY}`,
    });
  }
}

export interface CatalogEndpoint {
  url: URL;
  region: string;
}

/** `types` are a service's names in the catalog, best first. */
export function findEndpoint(session: Session, connection: Connection, types: readonly string[]): CatalogEndpoint {
  const all = types
    .flatMap((type) => session.catalog.filter((service) => service.type === type))
    .flatMap(({ endpoints }) => endpoints)
    .map((endpoint) => ({ ...endpoint, region: endpoint.region_id ?? endpoint.region ?? "" }));
  const { region, audience } = connection;
  const isInRegion = (name: string): boolean => !region || name.toLowerCase() === region.toLowerCase();
  const fitting = all.filter((endpoint) => endpoint.interface === audience && isInRegion(endpoint.region));
  const [chosen] = fitting;
  const offered = excerpt([...new Set(all.map((one) => `${one.interface} in ${one.region}`))].join(", ")) || "none";
  const refuse = (problem: string, fix: string): Failure =>
    new Failure("Credentials", `Keystone's catalog ${problem}`, { fix });

  if (!chosen) {
    throw refuse(
      `has no ${audience} ${types[0]} endpoint${region ? ` in region ${excerpt(region, 80)}` : ""}; it has: ${offered}`,
      "Set region and os-endpoint-type in cloud.conf, or region_name and interface in clouds.yaml, to one of those.",
    );
  }
  // Picking one would depend on the catalog's order, and in the wrong region every volume would seem to be gone.
  if (fitting.some((endpoint) => endpoint.region !== chosen.region)) {
    throw refuse(
      `has ${types[0]} endpoints in several regions: ${offered}`,
      "Set region in cloud.conf, or region_name in clouds.yaml.",
    );
  }
  const url = URL.canParse(chosen.url) ? new URL(chosen.url) : undefined;
  const isSecure = connection.authUrl.startsWith("https:");
  if (url?.protocol === "https:" || (url?.protocol === "http:" && !isSecure)) return { url, region: chosen.region };
  throw refuse(
    `gives ${excerpt(chosen.url, 200)} for ${types[0]}, and a token from ${isSecure ? "an HTTPS login goes only to HTTPS" : "it goes only to HTTP or HTTPS"} addresses`,
    "Choose another os-endpoint-type or interface in the Secret, or ask the cloud's administrator to correct the catalog.",
  );
}
