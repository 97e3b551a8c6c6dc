// How long a StatefulSet's volume stays on a dead node: npm run bench:failover -- [--without] [BACKEND...]
import { parseArgs } from "node:util";
import { isReady, PATIENTLY, stageStatefulSet, startFailoverCluster, taintOf } from "../../support/failover.ts";

/** Longer than Kubernetes' eviction after five minutes and its forced detach six minutes later. */
const GIVE_UP_MS = 13 * 60_000;

const { values, positionals } = parseArgs({ options: { without: { type: "boolean" } }, allowPositionals: true });
const cluster = await startFailoverCluster();
for (const backend of positionals.length > 0 ? positionals : ["ovirt"]) {
  const { rig, old, attachedToOther, close } = await stageStatefulSet(cluster.info, {
    backend,
    failover: !values.without,
  });
  await old.silence();
  await rig.when(old.node, (node) => !isReady(node), PATIENTLY);
  await rig.descriptor.powerOff(rig.sim, old.vm);
  const began = performance.now();
  const seconds = () => `${((performance.now() - began) / 1000).toFixed(1)} s`;
  const taint = values.without ? "none" : await rig.when(old.node, taintOf, PATIENTLY).then(seconds);
  const attached = await attachedToOther({ timeout: GIVE_UP_MS, interval: values.without ? 5_000 : 250 }).then(
    seconds,
    () => `not within ${seconds()}`,
  );
  console.log(`${backend}: taint ${taint}, attached on the other node ${attached}`);
  await close();
}
await cluster.stop();
