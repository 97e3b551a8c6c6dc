import type { Credentials, Endpoint } from "./backend-type.ts";

/** The half of a back end that talks to its servers. It pools their connections, logins and limits. */
export interface Connector<Opened> {
  open(endpoint: Endpoint, credentials: Credentials): Opened;
  close?(): Promise<void>;
}

/** Most deployments use one back end, and should not pay in memory for the code of the others. */
export function loadOnFirstUse<Opened>(load: () => Promise<Connector<Opened>>): Required<Connector<Promise<Opened>>> {
  let loaded: Promise<Connector<Opened>> | undefined;
  return {
    open: async (endpoint, credentials) => (await (loaded ??= load())).open(endpoint, credentials),
    close: async () => (await loaded)?.close?.(),
  };
}
