// Sorts the calls that pass the proxies by the claim that they are about, and names each one's place in its sequence.
import { GENERATIONS, idOf } from "../../src/backends/ovirt/identity.ts";

const ID = /[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/g;

export const isWrite = ({ method }) => method !== "GET";
export const succeeded = (call) => !isWrite(call) || call.reply?.status < 400;
const isEvent = ({ path }) => path.includes("/events");

/** One claim's calls. It knows the claim by name, and learns the ids of its volume and jobs as they come. */
export class Trace {
  #marks: Set<string>;
  #writes: string[] = [];
  /** The names of the calls that were answered. Repeats of a read between two writes, as in polling, share a name. */
  steps = new Set<string>();

  constructor(claimName) {
    this.#marks = new Set([claimName]);
  }

  /** An oVirt disk's id is derived, so it is asked for before any reply has shown it. */
  identify(owner) {
    this.#marks.add(owner.uid);
    for (const generation of GENERATIONS) this.#marks.add(idOf("disk", owner, generation));
  }

  /** A search for a lost volume reads it by an id that no call of this claim has shown. */
  overhear({ path, reply }) {
    if (this.owns({ path: "", body: reply.text })) for (const id of path.match(ID) ?? []) this.#marks.add(id);
  }

  owns({ path, body }) {
    return [...this.#marks].some((mark) => path.includes(mark) || body.includes(mark));
  }

  nameOf(call) {
    const label = labelOf(call);
    if (!isWrite(call)) return `${label} after ${this.#writes.at(-1) ?? "nothing"}`;
    const repeats = this.#writes.filter((earlier) => earlier === label).length;
    return repeats > 0 ? `${label} (${repeats + 1})` : label;
  }

  answered(call, name) {
    for (const id of call.reply.headers.location?.match(ID) ?? []) this.#marks.add(id);
    if (!succeeded(call)) return;
    this.steps.add(name);
    // Events are written on the side, so they have no fixed place among the other calls.
    if (isWrite(call) && !isEvent(call)) this.#writes.push(labelOf(call));
  }

  /** Starts a new sequence, such as the deletion after the creation. */
  restart() {
    this.#writes = [];
    this.steps = new Set();
  }
}

function labelOf(call) {
  const route = call.path
    .replace(/^\/(ovirt-engine\/api|api\/v1(\/namespaces\/[^/]+)?)/, "")
    .replace(/[^/]*[0-9a-f]{8}[^/]*/g, ":id");
  if (isEvent(call)) return `${call.method} ${route} ${JSON.parse(call.body).reason ?? "repeated"}`;
  return `${call.method} ${route}${call.method === "PATCH" ? ` ${changesOf(JSON.parse(call.body))}` : ""}`;
}

/** What tells one patch of an object from the next. */
function changesOf({ metadata, spec = {}, status = {} }) {
  const { uid: _uid, resourceVersion: _version, annotations = {}, ...rest } = metadata;
  const notes = Object.entries(annotations).map(([key, value]) => `${value === null ? "-" : "+"}${key}`);
  const conditions = (status.conditions ?? []).map(({ type, $patch }) => `${$patch ? "-" : "+"}${type}`);
  const changes = [...notes, ...Object.keys({ ...rest, ...spec }), ...conditions];
  return changes.join(",").replace(/stowage\.internal\/|-[0-9a-f]{16}/g, "");
}
