// Real etcd, kube-apiserver and controller manager on loopback, with RBAC.
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { cpSync, mkdtempSync, openSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { selfSigned } from "./certificates.ts";
import { kubeApi } from "./kube-api.ts";
import { KUBERNETES_VERSION, kubernetesPrograms } from "./kubernetes-programs.ts";
import { freePort } from "./ports.ts";
import { until } from "./wait.ts";

const CONTROLLERS =
  "persistentvolume-binder,persistentvolume-expander,pvc-protection,pv-protection,attachdetach,namespace,garbagecollector,serviceaccount,serviceaccount-token";

const NO_QUEUEING = {
  "enable-priority-and-fairness": false,
  "max-requests-inflight": 0,
  "max-mutating-requests-inflight": 0,
};

export function writeKubeconfig(file, { server, ca, token }, namespace) {
  const cluster = { server, "certificate-authority-data": Buffer.from(ca).toString("base64") };
  const config = {
    apiVersion: "v1",
    kind: "Config",
    clusters: [{ name: "lab", cluster }],
    users: [{ name: "user", user: { token } }],
    contexts: [{ name: "lab", context: { cluster: "lab", user: "user", namespace } }],
    "current-context": "lab",
  };
  writeFileSync(file, JSON.stringify(config), { mode: 0o600 });
  return file;
}

/**
 * - `serviceNetwork`: the first three parts of the Services' addresses
 * - `isLean`: the API server does without what only costs CPU in a test. Benchmarks measure it as it is usually run.
 * - `apiServerFlags`: further flags, by name
 */
export async function startControlPlane(options = {}) {
  const { version = KUBERNETES_VERSION, serviceNetwork = "127.77.0", isLean = Boolean(process.env.VITEST) } = options;
  // A small machine is shorter of CPU than of memory, and Go's threads spin while they look for work.
  const goSettings = { GOGC: "400", ...(isLean && { GOMAXPROCS: "1" }) };
  const programs = kubernetesPrograms(version);
  const folder = mkdtempSync(join(tmpdir(), "stowage-cluster-"));
  const [port, clientPort, peerPort] = [await freePort(), await freePort(), await freePort()];
  const tls = selfSigned(`IP:127.0.0.1,DNS:localhost,IP:${serviceNetwork}.1`);
  const access = { server: `https://127.0.0.1:${port}`, ca: tls.cert, token: randomBytes(16).toString("hex") };
  writeFileSync(join(folder, "tls.key"), tls.key);
  writeFileSync(join(folder, "tls.crt"), tls.cert);
  writeFileSync(join(folder, "tokens.csv"), `${access.token},admin,admin,system:masters\n`);
  const kubeconfig = writeKubeconfig(join(folder, "kubeconfig"), access);
  const api = kubeApi(access);

  const running = new Map();
  const launch = (program, flags) => {
    const log = openSync(join(folder, `${program}.log`), "a");
    const args = Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`);
    // A group of its own keeps Ctrl-C from reaching it before its users have cleaned up.
    const how = { cwd: folder, stdio: ["ignore", log, log], detached: true, env: { ...process.env, ...goSettings } };
    running.set(program, spawn(programs[program], args, how));
  };
  const halt = async (program) => {
    const child = running.get(program);
    running.delete(program);
    if (child?.kill("SIGKILL")) await once(child, "exit");
  };
  const killAll = () => running.forEach((child) => child.kill("SIGKILL"));
  process.once("exit", killAll);

  const hasInsecurePorts = /^1\.1\d\./.test(version);
  const [client, peer] = [clientPort, peerPort].map((one) => `http://127.0.0.1:${one}`);
  const startApiServer = async () => {
    launch("kube-apiserver", {
      "etcd-servers": client,
      "bind-address": "127.0.0.1",
      "advertise-address": "127.0.0.1",
      "secure-port": port,
      "endpoint-reconciler-type": "none",
      "tls-cert-file": "tls.crt",
      "tls-private-key-file": "tls.key",
      "cert-dir": ".",
      "token-auth-file": "tokens.csv",
      "authorization-mode": "RBAC",
      "allow-privileged": true,
      // It is on by default from 1.35.
      ...(/^1\.3[34]\./.test(version) && { "feature-gates": "MutableCSINodeAllocatableCount=true" }),
      "service-account-key-file": "tls.key",
      "service-account-signing-key-file": "tls.key",
      "service-account-issuer": "https://localhost",
      "api-audiences": "https://localhost",
      "service-cluster-ip-range": `${serviceNetwork}.0/16`,
      ...(hasInsecurePorts ? { "insecure-port": 0 } : isLean && NO_QUEUEING),
      ...options.apiServerFlags,
    });
    await until("kube-apiserver", () => api.request("GET", "/readyz"), { timeout: 120_000, interval: 100 }).catch(
      (error) => {
        throw new Error(`${error.message}\n${readFileSync(join(folder, "kube-apiserver.log"), "utf8").slice(-2000)}`);
      },
    );
  };
  const startControllerManager = () =>
    launch("kube-controller-manager", {
      kubeconfig,
      "leader-elect": false,
      "secure-port": 0,
      "kube-api-qps": 2000,
      "kube-api-burst": 4000,
      "service-account-private-key-file": "tls.key",
      "root-ca-file": "tls.crt",
      "flex-volume-plugin-dir": join(folder, "flex"),
      controllers: CONTROLLERS,
      ...(hasInsecurePorts && { port: 0 }),
    });

  const startEtcd = () =>
    launch("etcd", {
      "data-dir": "etcd-data",
      "listen-client-urls": client,
      "advertise-client-urls": client,
      "listen-peer-urls": peer,
      "initial-advertise-peer-urls": peer,
      "initial-cluster": `default=${peer}`,
      "unsafe-no-fsync": true,
    });

  startEtcd();
  await startApiServer();
  startControllerManager();
  await until("the controller manager", () => api.get("ServiceAccount", "default/default"), { interval: 100 });

  return {
    /** Plain data, which can be handed to another process. */
    info: { access, tls, kubeconfig, folder, programs, version },
    api,
    stopApiServer: () => halt("kube-apiserver"),
    startApiServer,
    stopControllerManager: () => halt("kube-controller-manager"),
    pidOf: (program) => running.get(program).pid,
    /** Its watches back off for up to half a minute after an outage; a restart spares tests that wait. */
    async restartControllerManager() {
      await halt("kube-controller-manager");
      startControllerManager();
    },
    /** Copies etcd's data. Returns the function that restores it, with no bump of the revision. */
    backUp() {
      const [data, copy] = ["etcd-data", "etcd-backup"].map((name) => join(folder, name));
      running.get("etcd").kill("SIGSTOP");
      cpSync(data, copy, { recursive: true });
      running.get("etcd").kill("SIGCONT");
      return async () => {
        await Promise.all([...running.keys()].map(halt));
        rmSync(data, { recursive: true });
        renameSync(copy, data);
        startEtcd();
        await startApiServer();
        startControllerManager();
      };
    },
    async stop() {
      api.close();
      await Promise.all([...running.keys()].map(halt));
      process.off("exit", killAll);
      rmSync(folder, { recursive: true, force: true });
    },
  };
}
