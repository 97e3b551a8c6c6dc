// A rig whose controllers reach the API server and the back end only through proxies.
import { BACK_ENDS } from "./back-ends.ts";
import { proxyApiServer, startProxy } from "./proxy.ts";
import { closeServer, deploy } from "./rig.ts";

/**
 * Takes `deploy`'s options. Adds `rig.kube` and `rig.storage`, the two proxies. `rig.sim` is the simulator itself.
 * `stage` is `deploy`, or a scenario's.
 */
export async function deployProxied(cluster, options = {}, stage = (all) => deploy(cluster, all)) {
  const { backend = "heketi-block", record } = options;
  const tls = BACK_ENDS[backend].servesTls ? cluster.tls : undefined;
  const sim = await BACK_ENDS[backend].start({ tls, ...options.simulator });
  const [kube, storage] = await Promise.all([
    proxyApiServer(cluster, { record }),
    startProxy(sim.url, { tls, record }),
  ]);
  const front = { ...sim, url: storage.url };
  const rig = await stage({ ...options, sim: front, start: false });

  const { close, env } = rig;
  const proxies = [kube, storage];
  const KUBECONFIG = rig.kubeconfig(kube.url);
  Object.assign(rig, {
    sim,
    kube,
    storage,
    env: (extra) => env({ KUBECONFIG, ...extra }),
    /** One more, for a replica that is to have troubles of its own. */
    async proxyApiServer() {
      proxies.push(await proxyApiServer(cluster));
      return proxies.at(-1);
    },
    async close() {
      await close();
      await Promise.all([...proxies.map((proxy) => proxy.close()), closeServer(sim)]);
    },
  });
  if (options.start !== false) await rig.start();
  return rig;
}
