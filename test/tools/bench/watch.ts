// Times changes by a watch, which costs the control plane less than polling and sees them sooner.
import https from "node:https";
import { createInterface } from "node:readline";
import { pathOf } from "../../support/kube-api.ts";

/** `stateOf(object)` names the state that an object is in. One that has been deleted is "gone". */
export function watchStates({ server, ca, token }, kind, stateOf, nameOf = ({ metadata }) => metadata.name) {
  const times = new Map();
  let [request, version, stopped] = [undefined, "0", false];
  const entry = (key) => {
    if (!times.has(key)) {
      const made = {};
      made.time = new Promise((resolve) => (made.resolve = resolve));
      times.set(key, made);
    }
    return times.get(key);
  };
  const note = (line) => {
    const { type, object } = JSON.parse(line);
    version = object.metadata.resourceVersion ?? "0";
    entry(`${nameOf(object)} ${type === "DELETED" ? "gone" : stateOf(object)}`).resolve(performance.now());
  };
  // A watcher that falls behind is cut off, so it resumes.
  const connect = () => {
    const url = `${server}${pathOf(kind)}?watch=true&resourceVersion=${version}`;
    request = https.get(url, { ca, headers: { authorization: `Bearer ${token}` } }, (input) =>
      createInterface({ input })
        .on("line", note)
        .on("error", () => {})
        .on("close", () => stopped || connect()),
    );
    request.on("error", () => {});
  };
  connect();
  return {
    /** Resolves with the time at which the object first showed in that state. */
    reached: (name, state) => entry(`${name} ${state}`).time,
    stop: () => ((stopped = true), request.destroy()),
  };
}
