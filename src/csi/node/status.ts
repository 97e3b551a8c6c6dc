import { rmSync, symlinkSync } from "node:fs";
import { Gauge, Registry } from "prom-client";
import { registerBuildInfo } from "../../base/build-info.ts";
import type { Logger } from "../../base/log.ts";
import { VERSION } from "../../base/version.ts";
import { explain } from "../../host/health.ts";
import type { AbnormalMount } from "./monitor.ts";

/** The plugin's readiness and metrics. */
export class NodeStatus {
  readonly #registry = new Registry();
  readonly #ready = this.#gauge("stowage_node_ready", "1 while the plugin is registered with kubelet and ready.");
  readonly #broken = this.#gauge("stowage_node_broken_mounts", "Mounts that their pods cannot use.");
  readonly #degraded = this.#gauge(
    "stowage_node_degraded_mounts",
    "iSCSI mounts that work, but not through every portal.",
  );
  readonly #readyFile?: string;
  readonly #log: Logger;
  #problem?: string;
  #logged = new Set<string>();

  constructor(driverName: string, readyFile: string | undefined, hasKubelet: boolean, log: Logger) {
    this.#readyFile = readyFile;
    this.#log = log;
    this.#registry.setDefaultLabels({ driver: driverName });
    this.#gauge("stowage_node_info", "1, with the plugin's version.", ["version"]).labels(VERSION).set(1);
    registerBuildInfo(this.#registry);
    this.setProblem(hasKubelet ? "starting" : undefined);
  }

  /** Why the plugin is not registered with kubelet, or `undefined` once it is. */
  setProblem(problem: string | undefined): void {
    this.#problem = problem;
    this.#showReadiness();
  }

  setAbnormal(mounts: readonly AbnormalMount[]): void {
    const degraded = mounts.filter(({ fault }) => fault.isDegraded).length;
    this.#degraded.set(degraded);
    this.#broken.set(mounts.length - degraded);
    const lines = mounts.map(
      ({ pv, fault }) => `${fault.isDegraded ? "degraded" : "broken"} mount of ${pv}: ${explain(fault)}`,
    );
    for (const line of lines.filter((one) => !this.#logged.has(one))) this.#log.warn(line);
    this.#logged = new Set(lines);
  }

  problems(): string[] {
    return this.#problem === undefined ? [] : [this.#problem];
  }

  async metrics(): Promise<{ contentType: string; text: string }> {
    return { contentType: this.#registry.contentType, text: await this.#registry.metrics() };
  }

  /** The probe reads a file, since an old and a new plugin share the host's ports during an update. */
  #showReadiness(): void {
    const isReady = this.#problem === undefined;
    this.#ready.set(Number(isReady));
    if (!this.#readyFile) return;
    rmSync(this.#readyFile, { force: true });
    // A link to the process leads nowhere once that is killed.
    if (isReady) symlinkSync(`/proc/${process.pid}`, this.#readyFile);
  }

  #gauge(name: string, help: string, labelNames: string[] = []): Gauge {
    return new Gauge({ name, help, labelNames, registers: [this.#registry] });
  }
}
