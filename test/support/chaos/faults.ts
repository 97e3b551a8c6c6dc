// The faults of a chaos run. `armed` ones are set before a burst of work; the others strike in the middle of it.
import { sleep } from "../wait.ts";

// These read what `describe` has put on each call.
const isWork = ({ path, isWatch }) => !isWatch && !/\/(leases|events|selfsubject)/.test(path);
const isChange = (call) => isWork(call) && call.isWrite && !call.isShared;
const page = (status, text) => ({ answer: { status, type: "text/html", text: `<h1>${text}</h1>` } });

/** Disturbs the next `count` calls that match. */
function disturbNext(proxy, count, matches, disturbance) {
  const remove = proxy.intercept((call) => {
    if (!matches(call)) return undefined;
    if (--count === 0) remove();
    return disturbance;
  });
}

function refusal(status) {
  const text = JSON.stringify({ kind: "Status", status: "Failure", code: status, message: "injected" });
  return { answer: { status, type: "application/json", text } };
}

export const ARMED = {
  "lost back-end replies"({ rig }) {
    disturbNext(rig.storage, 2, isChange, { drop: "after" });
    disturbNext(rig.storage, 2, isWork, { drop: "after" });
  },
  "lost API replies": ({ rig }) => disturbNext(rig.kube, 12, isChange, { drop: "after" }),
  "calls delivered late"({ rig, random }) {
    // A create that outlives its deadline may make a second volume for a moment, so these stay well within it.
    const delayMs = random.below(1_500);
    for (const proxy of [rig.kube, rig.storage]) {
      disturbNext(proxy, 2, isChange, { drop: "in-transit", before: () => sleep(delayMs) });
    }
  },
  "back-end 429s": ({ rig }) =>
    disturbNext(rig.storage, 6, isChange, { answer: { status: 429, type: "text/plain", text: "Server busy" } }),
  async "back-end 500s"({ rig }) {
    disturbNext(rig.storage, 2, (call) => isWork(call) && !call.isWrite, page(500, "Internal Server Error"));
    disturbNext(rig.storage, 2, isChange, { ...page(502, "Bad Gateway"), afterEffect: true });
    await rig.descriptor.armFaults?.(rig.sim);
  },
  "API 429s and 500s"({ rig }) {
    for (const status of [429, 500]) disturbNext(rig.kube, 4, isWork, refusal(status));
  },
  "silent watches": ({ rig, random }) =>
    rig.kube.silenceWatches([/claims$/, /volumes$/, /secrets$/, /./][random.below(4)]),
};

export const STRIKING = {
  "cut watches": ({ rig }) => rig.kube.cutWatches(),
  "expired watches": ({ rig }) => rig.kube.expireWatches(),
  async "back-end restarts"({ rig: { sim }, random }) {
    await sim.stop();
    await sleep(random.below(300));
    await sim.start();
  },
  async "pauses past the Lease"({ replicas, leader }) {
    leader.signal("SIGSTOP");
    await replicas.leader(replicas.standbyOf(leader));
    leader.signal("SIGCONT");
  },
  SIGTERMs: ({ replicas, leader }) => replicas.replace(leader, "SIGTERM"),
};

/** Resolves when changes have ceased for a moment. Resolving an intent, which takes seconds, may be under way. */
export async function lull({ kube, storage }) {
  let changes = 1;
  const removers = [kube, storage].map((proxy) => proxy.intercept((call) => void (isChange(call) && changes++)));
  for (let waits = 0; changes > 0 && waits < 20; waits++) {
    changes = 0;
    await sleep(250);
  }
  removers.forEach((remove) => remove());
}

/** Resolves at the `count`th change from now on, or when that is slow to come. */
export async function midWork({ kube, storage }, count) {
  let reached;
  const moment = new Promise((resolve) => (reached = resolve));
  const removers = [kube, storage].map((proxy) =>
    proxy.intercept((call) => void (isChange(call) && --count === 0 && reached(true))),
  );
  const wasAtWork = await Promise.race([moment, sleep(1_500, false)]);
  removers.forEach((remove) => remove());
  return wasAtWork;
}
