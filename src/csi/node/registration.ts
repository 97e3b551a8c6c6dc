import * as z from "zod/mini";
import { abortable, backOffMs, deferred, sleep } from "../../base/async.ts";
import type { Logger } from "../../base/log.ts";
import { handler } from "../transport/handlers.ts";
import { serve } from "../transport/server.ts";

const REMINDER_MS = 15_000;
const Verdict = z.object({ registered: z.optional(z.boolean()), error: z.optional(z.string()) });

const TOO_SLOW =
  "kubelet has found the plugin, but has not finished registering it. It gives the plugin one second to answer, and tries again after up to two minutes. Fix: If this lasts, free some CPU on the node, or raise the plugin's CPU request (node.resources in the chart).";

interface Observer {
  log: Logger;
  setProblem(problem: string | undefined): void;
  /** Called now and then while a problem lasts. */
  remind(problem: string): void;
  /** Kubelet has begun a registration. */
  begun(): void;
}

/**
 * Offers the plugin on a socket in kubelet's plugins_registry folder until `shutdown` fires. Kubelet does not ask a
 * socket again once it has failed to register it, as when the API server is down, so each refusal gets a new socket.
 */
export async function offerToKubelet(
  registrationSocket: string,
  plugin: { name: string; endpoint: string },
  { log, setProblem, remind, begun }: Observer,
  shutdown: AbortSignal,
): Promise<void> {
  const unnoticed = `kubelet has not registered the plugin at ${registrationSocket}. Fix: Set KUBELET_ROOT (node.kubeletRoot in the chart) to kubelet's --root-dir.`;
  let reminder: NodeJS.Timeout | undefined;
  let awaited = unnoticed;
  const awaitVerdict = (problem: string): void => {
    awaited = problem;
    setProblem(problem);
    reminder ??= setInterval(() => {
      log.warn(awaited);
      remind(awaited);
    }, REMINDER_MS).unref();
  };
  // A connection proves that kubelet watches this folder, even if it gives up before its call is answered.
  const onConnection = (): void => {
    if (reminder) awaitVerdict(TOO_SLOW);
  };
  awaitVerdict(unnoticed);
  for (let offers = 1; !shutdown.aborted; offers++) {
    const refusal = deferred();
    const registration = {
      async GetInfo(): Promise<object> {
        begun();
        return { type: "CSIPlugin", ...plugin, versions: ["1.0.0"] };
      },
      NotifyRegistrationStatus: handler(Verdict, async ({ registered, error }) => {
        clearInterval(reminder);
        reminder = undefined;
        const problem = registered ? undefined : `kubelet refused the plugin, which will be offered again: ${error}`;
        setProblem(problem);
        if (!problem) return log.info("registered with kubelet");
        log.error(problem);
        remind(problem);
        refusal.resolve();
      }),
    };
    const services = { "pluginregistration.Registration": registration };
    const withdraw = await serve(registrationSocket, services, log, onConnection);
    const rested = refusal.promise.then(() => sleep(backOffMs(offers, 1_000, 30_000)));
    await abortable(rested, shutdown).catch(() => undefined);
    await withdraw();
  }
  clearInterval(reminder);
}
