import { Gauge, type Registry } from "prom-client";
import { VERSION } from "./version.ts";

export function registerBuildInfo(registry: Registry): void {
  new Gauge({
    name: "stowage_build_info",
    help: "1, with the versions of Stowage and of Node.js.",
    labelNames: ["version", "nodejs_version"],
    registers: [registry],
  }).set({ version: VERSION, nodejs_version: process.versions.node }, 1);
}
