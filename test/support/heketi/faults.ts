import { plain } from "./replies.ts";
import { routeOf } from "./routes.ts";

export interface Fault {
  /** Any method when absent. */
  method?: string;
  /** An exact path, a route such as `/queue/:id`, or a pattern. Any path when absent. */
  path?: string | RegExp;
  /** How many requests it strikes: 1 unless given; Infinity until cleared. */
  count?: number;

  /** Answers in Heketi's place, with one of `text` (plain, as Heketi writes errors), `html` and `json`. */
  status?: number;
  text?: string;
  html?: string;
  json?: unknown;
  headers?: Record<string, string>;
  /** Never answers. */
  hang?: boolean;
  /** Answers 200 with a body that is far too large, or that trickles for ever. */
  body?: "huge" | "endless";
  /** Lets Heketi act on the request before `status`, `hang` or `body` replaces its reply. */
  afterEffect?: boolean;
  /** Cuts the connection before or after Heketi acts. */
  drop?: "before" | "after";
  /** Keeps the request in transit until this resolves. Heketi then acts on it, even if the client has gone. */
  arriveAfter?: Promise<unknown>;
  /** Keeps an accepted change counted in `in_flight`, but not listed, until this resolves. */
  unlistedUntil?: Promise<unknown>;

  /** These apply to the job that the request starts. */
  jobMs?: number;
  jobUntil?: Promise<unknown>;
  jobError?: string;
  /** With `jobError`: the rollback fails too, so the operation stays listed as failed. */
  leaveFailed?: boolean;
  /** With `jobError` on a block expansion: `size` grows but `usablesize` does not. */
  halfExpand?: boolean;
  /** The job runs, but its queue address answers 404. */
  forgetJob?: boolean;
}

export class Faults {
  #armed = new Set();

  add(fault: Fault) {
    const armed = { count: 1, ...fault, hits: 0, clear: () => this.#armed.delete(armed) };
    this.#armed.add(armed);
    return armed;
  }

  clear() {
    this.#armed.clear();
  }

  take({ method, path }): Fault {
    for (const fault of this.#armed) {
      const wanted = fault.path ?? path;
      const onPath = wanted instanceof RegExp ? wanted.test(path) : [path, routeOf(path).route].includes(wanted);
      if (!onPath || (fault.method ?? method) !== method) continue;
      if (++fault.hits >= fault.count) fault.clear();
      return fault;
    }
    return {};
  }
}

export function reachesServer(fault: Fault) {
  return fault.afterEffect || fault.drop === "after" || !(fault.status || fault.hang || fault.body || fault.drop);
}

function substitute({ status, text = "", html, json, headers }: Fault) {
  const typed = (type, body) => ({ status, headers: { "content-type": type }, text: body });
  let reply = plain(status, text);
  if (html !== undefined) reply = typed("text/html", html);
  if (json !== undefined) reply = typed("application/json", JSON.stringify(json));
  return { ...reply, headers: { ...reply.headers, ...headers } };
}

/** Sends Heketi's reply, or what the fault puts in its place. */
export function deliver(response, reply, fault: Fault) {
  if (fault.drop) return void response.destroy();
  if (fault.hang) return;
  if (fault.body) {
    response.writeHead(200, { "content-type": "application/json" });
    if (fault.body === "huge") return void response.end(Buffer.alloc(20 * 2 ** 20, " "));
    const trickle = setInterval(() => response.write(" "), 20);
    return void response.once("close", () => clearInterval(trickle));
  }
  const { status, headers, text } = fault.status ? substitute(fault) : reply;
  response.writeHead(status, headers).end(text);
}
