import { until } from "../wait.ts";

const TURNING_POINT = /"msg":"(provisioning|lost the Lease)/;
const isWorking = (replica) => replica.lines.findLast((line) => TURNING_POINT.test(line))?.includes('"provisioning"');

/** Two controllers, each replaced when it ends, as a Deployment would have it. */
export class Replicas {
  #rig;
  #pods = 0;
  running = [];

  constructor(rig) {
    this.#rig = rig;
    this.running = [this.#spawn(), this.#spawn()];
  }

  #spawn(name = `stowage-${this.#pods++}`) {
    return this.#rig.spawn({ POD_NAME: name });
  }

  /** Waits until one of those is at work. A replica that has ended unasked is a failure. */
  async leader(among = this.running) {
    const found = await until("a leader", () => among.find((one) => !one.isRunning() || isWorking(one)), {
      interval: 5,
      timeout: 120_000,
    });
    if (!found.isRunning()) throw new Error(`A replica crashed:\n${found.lines.slice(-20).join("\n")}`);
    return found;
  }

  standbyOf(leader) {
    return this.running.filter((one) => one !== leader);
  }

  /** `samePod` is a container restart, which resumes the Lease at once. */
  async replace(replica, signal, { samePod = false } = {}) {
    if (!replica.isRunning()) await this.leader([replica]);
    await replica.stop(signal);
    this.running = [...this.standbyOf(replica), this.#spawn(samePod ? replica.env.POD_NAME : undefined)];
  }

  /** Milliseconds from the signal until the standby, which is ready beforehand, is at work. */
  async timeTakeover(signal, busy) {
    await Promise.all(this.running.map((one) => one.ready()));
    const leader = await this.leader();
    await busy();
    const sentAt = performance.now();
    leader.signal(signal);
    await this.leader(this.standbyOf(leader));
    const tookMs = performance.now() - sentAt;
    await leader.exited;
    this.running = [...this.standbyOf(leader), this.#spawn()];
    return Math.round(tookMs);
  }
}
