// Sorts the calls that pass the proxies by the claim that they are about, and names each one's place in its sequence.
const ID = /[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/g;

const isEvent = ({ path }) => path.includes("/events");
export const succeeded = (call) => !call.isWrite || call.reply?.status < 400;

/** Gives a call its `label`, `isWrite` and `isShared`. `describeCall` is a back end's, for the calls to it. */
export function describe(call, describeCall?) {
  const usual = { label: labelOf(call), isWrite: call.method !== "GET" };
  const isHousekeeping = call.isWatch || /\/leases|\/selfsubject|\/nodes\/.*\/status$/.test(call.path);
  return Object.assign(call, usual, { isShared: isHousekeeping }, describeCall?.(call));
}

/** One claim's calls. It knows the claim by name, and learns the ids of its volume and jobs as they come. */
export class Trace {
  #marks: Set<string>;
  #idSources = [];
  #writes: string[] = [];
  /** The names of the calls that were answered. Repeats of a read between two writes, as in polling, share a name. */
  steps = new Set<string>();

  constructor(claimName) {
    this.#marks = new Set([claimName]);
  }

  /** `idsNow` gives further marks, which may change. */
  identify(uid, idsNow) {
    this.#marks.add(uid);
    this.#idSources.push(idsNow);
  }

  /** A search for a lost volume reads it by an id that no call of this claim has shown. */
  overhear({ path, reply }) {
    if (this.owns({ path: "", body: reply.text })) for (const id of path.match(ID) ?? []) this.#marks.add(id);
  }

  owns({ path, query = "", body }) {
    const text = `${path}?${query} ${body}`;
    for (const id of this.#idSources.flatMap((idsNow) => idsNow())) this.#marks.add(id);
    return [...this.#marks].some((mark) => text.includes(mark));
  }

  nameOf({ label, isWrite }) {
    if (!isWrite) return `${label} after ${this.#writes.at(-1) ?? "nothing"}`;
    const repeats = this.#writes.filter((earlier) => earlier === label).length;
    return repeats > 0 ? `${label} (${repeats + 1})` : label;
  }

  answered(call, name) {
    for (const id of call.reply.headers.location?.match(ID) ?? []) this.#marks.add(id);
    if (!succeeded(call)) return;
    this.steps.add(name);
    // Events and the note on a bound PV are written on the side, so they have no fixed place among the other calls.
    // Nor has a delete's proof, which is written beside a read, and again whenever it has grown old.
    if (call.isWrite && !isEvent(call) && !/\+(bound-uid|deleting)/.test(call.label)) this.#writes.push(call.label);
  }

  /** Starts a new sequence, such as the deletion after the creation. */
  restart() {
    this.#writes = [];
    this.steps = new Set();
  }
}

function labelOf(call) {
  const route = call.path
    .replace(/^\/(api|apis\/[^/]+)\/v1(\/namespaces\/[^/]+)?/, "")
    .replace(/[^/]*[0-9a-f]{8}[^/]*/g, ":id");
  if (isEvent(call)) return `${call.method} ${route} ${JSON.parse(call.body).reason ?? "repeated"}`;
  return `${call.method} ${route}${call.method === "PATCH" ? ` ${changesOf(JSON.parse(call.body))}` : ""}`;
}

/** What tells one patch of an object from the next. */
function changesOf({ metadata = {}, spec = {}, status = {} }) {
  const { uid: _uid, resourceVersion: _version, annotations = {}, ...rest } = metadata;
  const notes = Object.entries(annotations).map(([key, value]) => `${value === null ? "-" : "+"}${key}`);
  const conditions = (status.conditions ?? []).map(({ type, $patch }) => `${$patch ? "-" : "+"}${type}`);
  const changes = [
    ...notes,
    ...(status.snapshotHandle ? ["snapshotHandle"] : []),
    ...Object.keys({ ...rest, ...spec }),
    ...conditions,
  ];
  return changes.join(",").replace(/stowage\.internal\/|-[0-9a-f]{16}/g, "");
}
