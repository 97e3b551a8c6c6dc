import * as z from "zod/mini";
import manifest from "../../package.json" with { type: "json" };
import type { Logger } from "../base/log.ts";
import { constant, handler, type Service } from "./handlers.ts";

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

const Verdict = z.object({ registered: z.optional(z.boolean()), error: z.optional(z.string()) });

/** What kubelet asks of each socket that appears in its plugins_registry folder. */
export function registrationService(
  driverName: string,
  socket: string,
  log: Logger,
): Service<"pluginregistration.Registration"> {
  return {
    GetInfo: constant({ type: "CSIPlugin", name: driverName, endpoint: socket, versions: ["1.0.0"] }),
    NotifyRegistrationStatus: handler(Verdict, async ({ registered, error }) => {
      if (registered) log.info("registered with kubelet");
      else log.error(`kubelet refused the plugin, and will try again: ${error}`);
    }),
  };
}
