// One SOAP exchange with a vCenter.
import type * as z from "zod/mini";
import { Failure } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import type { BackendContext } from "../backend-type.ts";
import { hideSecrets } from "../shared/http-failures.ts";
import { HttpClient } from "../shared/http.ts";
import type { Connection } from "./connection.ts";
import { CHECK_ADDRESS, Fault, readSoapFault, VCENTER } from "./faults.ts";
import { decodeMessage, encodeRequest, type Fields } from "./xml.ts";

/** A vCenter has many other users, and most of our reads are shared, so few run at once. */
const PARALLEL_READS = 8;
const COOKIE = "vmware_soap_session";
/** The storage policy service has an address of its own, and takes the session in a SOAP header. */
const SERVICES = {
  vim: { path: "/sdk", namespace: "urn:vim25", version: "7.0.3.0" },
  pbm: { path: "/pbm", namespace: "urn:pbm", version: "2.0" },
};

export interface SoapRequest<T> {
  method: string;
  /** From `_this` on. */
  fields: Fields;
  /** The schema of `returnval`. */
  result: z.ZodMiniType<T>;
  cookie?: string;
  signal?: AbortSignal;
}

export class Soap {
  readonly #connection: Connection;
  readonly http: HttpClient;

  constructor(connection: Connection, context: BackendContext) {
    this.#connection = connection;
    this.http = new HttpClient({
      product: VCENTER,
      origin: connection.origin,
      ...connection.tls,
      parallelReads: PARALLEL_READS,
      addressSetting: "the VirtualCenter section of csi-vsphere.conf",
      caSetting: "the Secret's key ca.crt, or set thumbprint in csi-vsphere.conf",
      observe: (operation, result, seconds) => context.observe("vsphere", operation, result, seconds),
    });
  }

  /** The server's text, fit for a message. */
  quote(text: string, cookie?: string): string {
    return excerpt(hideSecrets(text, [this.#connection.password, cookie]));
  }

  /** Throws a `Fault` for a refusal. */
  async send<T>({ method, fields, result, cookie, signal }: SoapRequest<T>): Promise<{ value: T; cookie?: string }> {
    const isPolicy = isForPolicies(method);
    const { path, namespace, version } = isPolicy ? SERVICES.pbm : SERVICES.vim;
    const reply = await this.http.send({
      method: "POST",
      path,
      operation: method,
      isRead: !isChange(method),
      headers: {
        "Content-Type": "text/xml; charset=utf-8",
        SOAPAction: `"${namespace}/${version}"`,
        ...(cookie && { Cookie: `${COOKIE}="${cookie}"` }),
      },
      body: encodeRequest(namespace, method, fields, isPolicy ? { vcSessionCookie: cookie } : undefined),
      signal,
    });
    const quote = (text: string): string => this.quote(text, cookie);
    const message = decodeMessage(reply.text);
    if (message?.name === "Fault") throw new Fault(`vCenter refused ${method}`, readSoapFault(message.fields), quote);
    const parsed = message?.name === `${method}Response` ? result.safeParse(message.fields.returnval) : undefined;
    if (parsed?.success) {
      const issued = new RegExp(`${COOKIE}="?([^";,\\s]+)`).exec(String(reply.headers["set-cookie"]));
      return { value: parsed.data, cookie: issued?.[1] };
    }
    const text = quote(reply.text.slice(0, 10_000))
      .replace(/<[^<>]*>?/g, " ")
      .trim();
    const content = message
      ? "a reply of an unexpected shape"
      : `HTTP ${reply.status} and no SOAP: ${excerpt(text, 120)}`;
    throw new Failure(
      reply.status >= 500 ? "Unreachable" : "BadReply",
      `vCenter at ${this.#connection.origin} answered ${method} with ${content}`,
      { fix: `${CHECK_ADDRESS} vCenter's services may be starting.`, outcome: isChange(method) ? "unknown" : "known" },
    );
  }
}

export function isForPolicies(method: string): boolean {
  return method.startsWith("Pbm");
}

/**
 * Only tasks are unsafe to repeat. Renaming a disk and setting its flags are not tasks, and can be repeated like reads.
 */
function isChange(method: string): boolean {
  return method.endsWith("_Task");
}
