import { sleep, UNINTERRUPTED } from "../base/async.ts";
import { Peers, type Rival } from "../cluster/peers.ts";
import { KEYS } from "../records/keys.ts";
import { failed, ok, problem, unchecked, type Entry, type Verdict } from "../cluster/findings.ts";
import type { ClusterView } from "../cluster/view.ts";

/** A Lease that looks expired by less than this may only be on another clock, so it is watched for a renewal. */
const DOUBT_MS = 300_000;
const POLL_MS = 250;
const MOST_OTHERS_SHOWN = 3;

/** Whether a controller is at work for this deployment. */
export async function checkLeader(view: ClusterView): Promise<Entry> {
  return { group: "Controller", subject: "leader", code: "leader", ...(await judge(view)) };
}

async function judge(view: ClusterView): Promise<Verdict> {
  const { names, namespace, leases } = view;
  const unread = view.unread.get(leases);
  if (unread) return unchecked(unread.message, unread.fix);
  const peers = new Peers(view, UNINTERRUPTED);
  await peers.checkRivals(view.client, UNINTERRUPTED);
  const rivals = peers.rivals();
  const areLive = await Promise.all(rivals.map((rival) => isRenewed(view, rival)));
  const rival = rivals.find((_, index) => areLive[index]);
  if (rival) return failed(rival.failure);

  const lease = leases.get(`${namespace}/${names.lease}`);
  if (lease && (await isLeaderRunning(view))) return ok(`${lease.holder} leads`);
  const absent = `no controller is running as ${names.provisioner} in namespace ${namespace}`;
  const look = `kubectl -n ${namespace} get pods`;
  if (!lease) {
    const others = [...leases.values()]
      .slice(0, MOST_OTHERS_SHOWN)
      .map((one) => `-n ${one.namespace} --provisioner ${one.annotations[KEYS.provisioner]}`);
    const hint = others.length > 0 ? `. Or did you mean ${others.join(", or ")}?` : "";
    return problem(
      `${absent}, and none has held its Lease`,
      `Install Stowage, or see why it is not up: ${look}${hint}`,
    );
  }
  const when = new Date(lease.renewedAt).toISOString();
  const history = lease.holder ? `${lease.holder} last renewed the Lease at ${when}` : "the last one has shut down";
  return problem(`${absent}: ${history}`, `Start it, or see why it is not up: ${look}`);
}

/** Whether this deployment has a leader, even one that is holding off. */
export async function isLeaderRunning(view: ClusterView): Promise<boolean> {
  const { lease: lock, leases: cache } = view;
  return lock !== undefined && lock.holder !== "" && isRenewed(view, { lock, cache });
}

async function isRenewed({ caller }: ClusterView, { lock, cache }: Omit<Rival, "failure">): Promise<boolean> {
  const overdueMs = Date.now() - lock.renewedAt - lock.durationMs;
  if (overdueMs < 0 || overdueMs > DOUBT_MS) return overdueMs < 0;
  caller.progress("Waiting to see whether the Lease is being renewed");
  for (let waitedMs = 0; waitedMs < Math.min(lock.durationMs / 2, 30_000); waitedMs += POLL_MS) {
    await sleep(POLL_MS);
    await cache.load(UNINTERRUPTED);
    if ((cache.get(lock.key)?.renewedAt ?? lock.renewedAt) !== lock.renewedAt) return true;
  }
  return false;
}
