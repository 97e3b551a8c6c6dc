import * as z from "zod/mini";
import { UNINTERRUPTED } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import type { BackendContext } from "../backend-type.ts";
import type { Call } from "../backend.ts";
import { Health } from "../shared/health.ts";
import type { HttpClient } from "../shared/http.ts";
import { RETRIED_RARELY, SharedLogin, type LoginSteps, type RejectionLog } from "../shared/login.ts";
import type { Connection } from "./connection.ts";
import { CHECK_ADDRESS, Fault } from "./faults.ts";
import { ref } from "./shapes.ts";
import { isForPolicies, Soap, type SoapRequest } from "./soap.ts";
import { Ref, type Fields } from "./xml.ts";

const SERVICE_INSTANCE = new Ref("ServiceInstance", "ServiceInstance");

const ServiceContent = z.object({
  about: z.object({ fullName: z.string(), apiType: z.string() }),
  rootFolder: ref,
  propertyCollector: ref,
  viewManager: ref,
  sessionManager: ref,
  authorizationManager: ref,
  taskManager: ref,
  searchIndex: ref,
  virtualDiskManager: ref,
  vStorageObjectManager: ref,
});
type ServiceContent = z.infer<typeof ServiceContent>;

export interface Session extends ServiceContent {
  cookie: string;
  /** Container views, by the type that they list. They end with the session. */
  views: Map<string, Promise<Ref>>;
}

/** Sends one request within a session. */
export type Send = <T>(method: string, fields: Fields, result: z.ZodMiniType<T>) => Promise<T>;

/** vCenter refused a request because the session had ended, and did nothing. */
export class SessionEnded extends Error {}

/** The API of one vCenter, as one user. */
export class Vcenter {
  readonly connection: Connection;
  readonly #soap: Soap;
  readonly #login: SharedLogin<Session>;
  readonly #health = new Health(() => this.probe({ signal: UNINTERRUPTED }));

  constructor(connection: Connection, context: BackendContext, rejections?: RejectionLog) {
    this.connection = connection;
    this.#soap = new Soap(connection, context);
    const steps: LoginSteps<Session> = {
      logIn: () => this.#logIn(),
      refusedAtOnce: () =>
        new Failure("Permission", "vCenter accepted the login, but refuses its session", {
          fix: "Check that any proxy in front of vCenter passes cookies on, and that nothing ends this user's sessions.",
        }),
    };
    this.#login = new SharedLogin(steps, rejections);
  }

  readonly quote = (text: string): string => this.#soap.quote(text, this.#login.current?.cookie);

  /** For the APIs that are not SOAP. */
  get http(): HttpClient {
    return this.#soap.http;
  }

  ready({ signal }: Call): Promise<void> {
    return this.#health.require(signal);
  }

  /** Makes a call that needs a session. `skewMs` is how far vCenter's clock is ahead of ours. */
  probe(call: Call): Promise<{ product: string; skewMs: number }> {
    return this.inSession(call, async ({ about }, send) => {
      const time = await send("CurrentTime", { _this: SERVICE_INSTANCE }, z.string());
      return { product: about.fullName, skewMs: Date.parse(time) - Date.now() };
    });
  }

  call<T>(method: string, fields: (session: Session) => Fields, result: z.ZodMiniType<T>, call: Call): Promise<T> {
    return this.inSession(call, (session, send) => send(method, fields(session), result));
  }

  /** Runs `work` again from its start if the session turns out to have ended, so only its last request may change anything. */
  async inSession<T>({ signal }: Call, work: (session: Session, send: Send) => Promise<T>): Promise<T> {
    const attempt = (session: Session): Promise<T | SessionEnded> =>
      work(session, (method, fields, result) =>
        this.#send({ method, fields, result, signal, cookie: session.cookie }),
      ).catch((error: unknown) => (error instanceof SessionEnded ? error : Promise.reject(error)));
    return (await this.#login.use(signal, attempt, (outcome) => outcome instanceof SessionEnded)) as T;
  }

  /** vCenter has room for a limited number of sessions, and keeps an idle one for half an hour. */
  async logOut(): Promise<void> {
    const session = this.#login.current;
    if (!session) return;
    this.#login.discard(session);
    const fields = { _this: session.sessionManager };
    await this.#soap.send({ method: "Logout", fields, result: z.unknown(), cookie: session.cookie });
  }

  async #send<T>(request: SoapRequest<T>): Promise<T> {
    try {
      const { value } = await this.#soap.send(request);
      this.#health.succeeded();
      return value;
    } catch (error) {
      // The policy service is asked only after vCenter itself has accepted the session, so a new login would not help
      // there.
      const isExpiry = error instanceof Fault && error.type === "NotAuthenticated" && !isForPolicies(request.method);
      throw isExpiry ? new SessionEnded() : this.#health.noted(error);
    }
  }

  async #logIn(): Promise<Session> {
    const { origin, user, password } = this.connection;
    this.#health.failed();
    const { value: content } = await this.#soap.send({
      method: "RetrieveServiceContent",
      fields: { _this: SERVICE_INSTANCE },
      result: ServiceContent,
    });
    if (content.about.apiType !== "VirtualCenter") {
      throw new Failure("Refused", `${origin} is an ESXi host, not a vCenter`, { fix: CHECK_ADDRESS });
    }
    const fields = { _this: content.sessionManager, userName: user, password };
    const { cookie } = await this.#soap.send({ method: "Login", fields, result: z.unknown() }).catch(explainRejection);
    if (!cookie)
      throw new Failure("BadReply", `${origin} answered Login with no session cookie`, { fix: CHECK_ADDRESS });
    return { ...content, cookie, views: new Map() };
  }
}

function explainRejection(error: unknown): never {
  if (!(error instanceof Fault) || error.type !== "InvalidLogin") throw error;
  throw new Failure("Credentials", error.message, {
    fix:
      "Correct user (with its domain, as in stowage@vsphere.local) and password in csi-vsphere.conf; a change is used " +
      `at once. Put them in double quotes, with a backslash before each " or \\. ${RETRIED_RARELY}`,
  });
}
