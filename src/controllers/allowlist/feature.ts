// Keeps the endpoint allowlist in step with the classes, and its revocations copied to the Lease.
import { sleep } from "../../base/async.ts";
import { asFailure } from "../../base/failure.ts";
import type { Feature } from "../feature.ts";

const RETRY_MS = 2_000;

export const ALLOWLIST: Feature = {
  start({ cluster, allowlist, leader: { signal } }) {
    // A failure is only retried here. It is reported on the first claim or PV that needs the entry.
    const sync = (): void => {
      Promise.all([allowlist.sync(), allowlist.noteRevocations()]).catch((error: unknown) =>
        sleep(Math.max(RETRY_MS, asFailure(error).retryAfterMs), signal).then(sync, () => undefined),
      );
    };
    sync();
    cluster.classes.subscribe(signal, sync);
    cluster.secrets.subscribe(signal, (_, after) => after?.credentials && sync());
    cluster.allowlists.subscribe(signal, sync);
    cluster.leases.subscribe(signal, (key, after, before) => {
      if (key === cluster.lease?.key && after?.uid !== before?.uid) sync();
    });
    return {};
  },
};
