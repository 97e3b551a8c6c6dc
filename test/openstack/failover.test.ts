import { test } from "vitest";
import { expectFailover, startFailoverCluster } from "../support/failover.ts";

const title = "a StatefulSet's volume stays on a node that is cut off, and moves once its server is off";
test(title, { timeout: 600_000 }, async (context) => {
  const cluster = await startFailoverCluster();
  context.onTestFinished(cluster.stop);
  await expectFailover(cluster.info, { backend: "cinder" }, context);
});
