import { afterAll, beforeAll, test } from "vitest";
import { BACK_ENDS, LIGHT_BACK_ENDS } from "../support/back-ends.ts";
import { expectFailover, startFailoverCluster } from "../support/failover.ts";

let cluster;
beforeAll(async () => void (cluster = await startFailoverCluster()));
afterAll(() => cluster?.stop());

test.concurrent.for(LIGHT_BACK_ENDS.filter((name) => BACK_ENDS[name].powerOff))(
  "%s: a StatefulSet's volume stays on a node that is cut off, and moves once its VM is off",
  { timeout: 400_000 },
  (backend, context) => expectFailover(cluster.info, { backend }, context),
);
