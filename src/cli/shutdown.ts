import { setMaxListeners } from "node:events";

/** Fires on the first SIGTERM or SIGINT. A second one ends the process at once. */
export function shutdownSignal(): AbortSignal {
  const shutdown = new AbortController();
  setMaxListeners(0, shutdown.signal);
  for (const signal of ["SIGTERM", "SIGINT"] as const) process.once(signal, () => shutdown.abort());
  return shutdown.signal;
}
