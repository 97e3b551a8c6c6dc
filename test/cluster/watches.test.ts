import { describe, inject } from "vitest";
import { deferred, mapLimited } from "../../src/base/async.ts";
import { isStale } from "../../src/controllers/events.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { loadKubeConfig } from "../../src/kube/kubeconfig.ts";
import { identityOf } from "../../src/kube/objects.ts";
import { CONFIG_MAPS } from "../../src/kube/resources.ts";
import { WatchCache } from "../../src/kube/watch-cache.ts";
import { GONE } from "../support/proxy.ts";
import { deployProxied } from "../support/proxy-rig.ts";
import { scenario } from "../support/scenario.ts";
import { sleep, until } from "../support/wait.ts";

const STORAGE = /\/persistentvolume(claim)?s$/;
const CLAIM_SILENCE = 'stowage_watch_silence_seconds{resource="persistentvolumeclaims"}';
const proxied = (stage) => deployProxied(inject("cluster"), { env: { LEASE_SECONDS: "120" } }, stage);
const isClaimList = ({ method, path, isWatch, query }) =>
  method === "GET" &&
  path.endsWith("/persistentvolumeclaims") &&
  !isWatch &&
  !query.get("continue") &&
  !query.get("fieldSelector");

/** Breaks the watches of claims and PVs, and keeps their successors in transit until the returned function is called. */
async function openGap(rig, verdict = {}) {
  const gap = deferred();
  const held = new Set();
  const remove = rig.kube.intercept(({ isWatch, path }) => {
    if (!isWatch || !STORAGE.test(path)) return undefined;
    held.add(path);
    return { before: () => gap.promise, ...verdict };
  });
  await until("both watches to be cut", () => (rig.kube.cutWatches(STORAGE), held.size === 2));
  return () => (remove(), gap.resolve());
}

scenario("a silent watch shows in a metric, and is replaced", async ({ stage, expect }) => {
  const rig = await proxied(stage);
  await until("a watch to silence", () => rig.kube.silenceWatches(/\/persistentvolumeclaims$/));
  const claim = await rig.claim();

  let longest = 0;
  await until(
    "the silence to end",
    async () => {
      const silence = await rig.stowage.metric(CLAIM_SILENCE);
      longest = Math.max(longest, silence);
      return longest > 1 && silence < longest;
    },
    { interval: 250 },
  );
  await rig.bound(claim);
  expect(rig.stowage.lines.join("\n")).toContain("no answer in 23 s");
});

scenario("a broken watch resumes where it was, with no new listing", async ({ stage, expect }) => {
  const rig = await proxied(stage);
  await until("both watches to be silenced", () => rig.kube.silenceWatches(STORAGE) === 2);
  const claim = await rig.claim();
  rig.kube.cutWatches(STORAGE);

  await rig.bound(claim);
  expect(rig.kube.calls.filter(isClaimList)).toHaveLength(1);
});

scenario("one that is slow to reopen, as when the API server restarts, lists again", async ({ stage, expect }) => {
  const rig = await proxied(stage);
  const closeGap = await openGap(rig);
  await sleep(1_100);
  closeGap();

  await until("a second listing", () => rig.kube.calls.filter(isClaimList).length > 1);
  await rig.provision();
  expect(rig.kube.calls.filter(isClaimList)).toHaveLength(2);
});

scenario("flow control's plain-text 429 is reported as the API server's, and retried", async ({ stage }) => {
  const rig = await proxied(stage);
  const answer = { status: 429, type: "text/plain", text: "Too many requests", headers: { "retry-after": "1" } };
  const stop = rig.kube.intercept(({ method, path }) => method === "POST" && STORAGE.test(path) && { answer });
  const claim = await rig.claim();
  await rig.event(claim, "ProvisioningFailed", /Kubernetes refused to create persistentvolumes.*too many requests/);
  stop();
  await rig.bound(claim);
});

scenario("no listing, watch, write or renewal is repeated before its Retry-After", async ({ stage, expect }) => {
  const rig = await deployProxied(inject("cluster"), { start: false }, stage);
  const answer = { status: 429, type: "text/plain", text: "Too many requests", headers: { "retry-after": "3" } };
  const kinds = {
    list: isClaimList,
    watch: ({ isWatch, path }) => isWatch && path.endsWith("/nodes"),
    write: ({ method, path }) => method === "POST" && STORAGE.test(path),
    lease: ({ method, path }) => method === "POST" && path.endsWith("/leases"),
  };
  const sentAt = { list: [], watch: [], write: [], lease: [] };
  rig.kube.intercept((call) => {
    const kind = Object.keys(kinds).find((one) => kinds[one](call));
    return kind && sentAt[kind].push(performance.now()) === 1 && { answer };
  });
  await rig.start();
  await rig.provision();
  // A slow machine can only lengthen these.
  for (const [kind, [first, second]] of Object.entries(sentAt)) expect(second - first, kind).toBeGreaterThan(2_900);
});

scenario("a tool waits out a 429, and listings that fail slow down past a second", async ({ stage, expect }) => {
  const rig = await deployProxied(inject("cluster"), { start: false }, stage);
  const status = (code) => ({
    status: code,
    type: "application/json",
    text: JSON.stringify({ code, message: "busy" }),
  });
  let refusals = 0;
  rig.kube.intercept(({ path }) => path.endsWith("/configmaps") && refusals++ < 2 && { answer: status(429) });
  const client = new KubeClient(loadKubeConfig({ kubeconfig: rig.kubeconfig(rig.kube.url) }), { repeats: 2 });
  await client.list({ resource: CONFIG_MAPS, namespace: rig.namespace }, {}, undefined, () => {});
  expect(refusals).toBe(3);

  const listedAt = [];
  rig.kube.intercept((call) => isClaimList(call) && listedAt.push(performance.now()) < 5 && { answer: status(500) });
  await rig.start();
  expect(listedAt[4] - listedAt[3]).toBeGreaterThan(1_400);
});

scenario(
  "an edit of an object that has been replaced counts as stale, and spares its successor",
  async ({ stage, expect }) => {
    const rig = await stage({ start: false });
    const client = new KubeClient(loadKubeConfig({ kubeconfig: rig.cluster.kubeconfig }));
    const cache = new WatchCache(client, { resource: CONFIG_MAPS, read: identityOf });
    const object = { metadata: { namespace: rig.tenant, name: "twice" } };
    const first = await cache.create(object, {});
    await rig.api.delete("ConfigMap", first.key);
    await cache.create(object, {});

    await expect(cache.edit(first, { unconditional: true, annotations: { a: "b" } }, {})).rejects.toSatisfy(isStale);
    expect((await rig.api.get("ConfigMap", first.key)).metadata.annotations).toBeUndefined();
  },
);

scenario("a claim that stays queued behind a slow API server is told so", async ({ stage, expect }) => {
  const rig = await proxied(stage);
  const stop = rig.kube.intercept(
    ({ method, path }) => method !== "GET" && /persistentvolume/.test(path) && { before: () => sleep(6_000) },
  );
  await mapLimited(Array(100).keys(), 8, () => rig.claim());
  await until("the queue", async () => (await rig.stowage.metric("stowage_waiting_claims")) >= 80);
  const last = await rig.claim();
  await rig.event(last, "Provisioning", /Creating a 1Gi heketi-block volume/);
  expect((await rig.reread(last)).status.phase).toBe("Pending");
  stop();
  await rig.event(last, "ProvisioningSucceeded");
});

describe.concurrent.each(Object.keys(GONE))("after a 410 sent as %s", (way) => {
  scenario("every change and deletion in the gap is acted on", async ({ stage, expect }) => {
    const rig = await proxied(stage);
    const [doomed, raised] = await Promise.all([rig.provision(), rig.provision()]);
    const [dropped, replaced] = await Promise.all([1, 2].map(() => rig.claim({ accessModes: ["ReadWriteMany"] })));
    await Promise.all([dropped, replaced].map((claim) => rig.event(claim, "ProvisioningFailed")));
    expect(await rig.stowage.metric("stowage_waiting_claims")).toBe(2);

    const closeGap = await openGap(rig, { answer: GONE[way] });
    for (const claim of [doomed.claim, dropped, replaced]) await rig.delete(claim);
    await rig.gone(replaced);
    const fresh = await Promise.all([rig.claim(), rig.claim({ name: replaced.metadata.name })]);
    await rig.patch(raised.claim, { spec: { resources: { requests: { storage: "2Gi" } } } });
    await rig.when(doomed.pv, ({ status }) => status.phase === "Released");
    closeGap();

    await Promise.all(fresh.map((claim) => rig.bound(claim)));
    await rig.gone(doomed.pv);
    await rig.when(raised.pv, ({ spec }) => spec.capacity.storage === "2Gi");
    await until("the deleted claim to be forgotten", async () => !(await rig.stowage.metric("stowage_waiting_claims")));
    expect(rig.kube.calls.filter(isClaimList)).toHaveLength(2);
  });

  scenario("again and again, listings slow down", async ({ stage, expect }) => {
    const rig = await proxied(stage);
    const listedAt = [];
    const stop = rig.kube.intercept((call) => {
      if (isClaimList(call)) listedAt.push(performance.now());
      return call.isWatch && call.path.endsWith("/persistentvolumeclaims") && { answer: GONE[way] };
    });
    await until("eight listings", () => (rig.kube.expireWatches(/claims$/), listedAt.length >= 8));
    stop();

    // A slow machine can only lengthen these.
    expect(listedAt[7] - listedAt[5]).toBeGreaterThan(1_000);
    await rig.provision();
  });
});
