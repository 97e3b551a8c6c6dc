import * as z from "zod/mini";
import { abortable, backOffMs, deferred, sleep } from "../../base/async.ts";
import type { Logger } from "../../base/log.ts";
import { constant, handler } from "../transport/handlers.ts";
import { serve } from "../transport/server.ts";

const Verdict = z.object({ registered: z.optional(z.boolean()), error: z.optional(z.string()) });

/**
 * Offers the plugin on a socket in kubelet's plugins_registry folder until `shutdown` fires. Kubelet does not ask a
 * socket again once it has failed to register it, as when the API server is down, so each refusal gets a new socket.
 */
export async function offerToKubelet(
  registrationSocket: string,
  plugin: { name: string; endpoint: string },
  log: Logger,
  shutdown: AbortSignal,
): Promise<void> {
  for (let offers = 1; !shutdown.aborted; offers++) {
    const refusal = deferred();
    const registration = {
      GetInfo: constant({ type: "CSIPlugin", ...plugin, versions: ["1.0.0"] }),
      NotifyRegistrationStatus: handler(Verdict, async ({ registered, error }) => {
        if (registered) return log.info("registered with kubelet");
        log.error(`kubelet refused the plugin, which will be offered again: ${error}`);
        refusal.resolve();
      }),
    };
    const withdraw = await serve(registrationSocket, { "pluginregistration.Registration": registration }, log);
    const rested = refusal.promise.then(() => sleep(backOffMs(offers, 1_000, 30_000)));
    await abortable(rested, shutdown).catch(() => undefined);
    await withdraw();
  }
}
