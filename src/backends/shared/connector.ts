import type { Credentials, Endpoint } from "../backend-type.ts";
import type { RejectionLog } from "./login.ts";

/** The half of a back end that talks to its servers. It pools their connections, logins and limits. */
export interface Connector<Opened> {
  open(endpoint: Endpoint, credentials: Credentials, rejections?: RejectionLog): Opened;
  close?(): Promise<void>;
}

/** Most deployments use one back end, and should not pay in memory for the code of the others. */
export function loadOnFirstUse<Opened>(load: () => Promise<Connector<Opened>>): Required<Connector<Promise<Opened>>> {
  let loaded: Promise<Connector<Opened>> | undefined;
  return {
    open: async (...how) => (await (loaded ??= load())).open(...how),
    close: async () => (await loaded)?.close?.(),
  };
}
