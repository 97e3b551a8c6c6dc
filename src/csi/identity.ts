import manifest from "../../package.json" with { type: "json" };
import { constant, type Service } from "./transport/handlers.ts";

/** CSI wants the same answers from every part of a plugin, whichever services that part runs. */
export function identityService(driverName: string): Service<"csi.v1.Identity"> {
  return {
    GetPluginInfo: constant({ name: driverName, vendorVersion: manifest.version }),
    GetPluginCapabilities: constant({
      capabilities: [{ service: { type: "CONTROLLER_SERVICE" } }, { volumeExpansion: { type: "ONLINE" } }],
    }),
    // Health does not depend on the back end: a restart would not bring that back.
    Probe: constant({ ready: { value: true } }),
  };
}
