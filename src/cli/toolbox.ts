import { readFileSync } from "node:fs";
import type { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import jwt from "jsonwebtoken";
import { closeBackendTypes, createBackendTypes } from "../backends/table.ts";
import { asFailure, invalid } from "../base/failure.ts";
import { clean } from "../base/text.ts";
import { readClusterConfig } from "../config/cluster.ts";
import { readText } from "../config/environment.ts";
import { deriveNames } from "../config/names.ts";
import { KubeClient } from "../kube/client.ts";
import { tolerate } from "../kube/errors.ts";
import { loadKubeConfig, namespaceOf } from "../kube/kubeconfig.ts";
import { asCallers, ClusterView } from "../cluster/view.ts";
import { discover, type Hint } from "../operate/discovery.ts";
import { replacedDrivers, type Replaced } from "../operate/migrate/installed.ts";
import { Progress } from "./progress.ts";
import type { ToolFlags } from "./tool-flags.ts";

/** The cluster that the flags and the environment point at. Flags win, as with kubectl. */
export class Toolbox {
  readonly client: KubeClient;
  readonly usualNamespace: string;
  readonly #flags: ToolFlags;
  #environment: NodeJS.ProcessEnv;
  readonly #kubeConfig: KubeConfig;
  readonly #backendTypes = createBackendTypes({ observe: () => undefined });

  constructor(flags: ToolFlags) {
    const { env } = process;
    this.#flags = flags;
    this.#environment = {
      ...env,
      POD_NAMESPACE: flags.namespace ?? env.POD_NAMESPACE,
      PROVISIONER_NAME: flags.provisioner ?? env.PROVISIONER_NAME,
      KUBECONFIG: flags.kubeconfig ?? env.KUBECONFIG,
    };
    const context = flags.context === undefined ? undefined : clean(flags.context);
    this.#kubeConfig = loadKubeConfig({ ...readClusterConfig(this.#environment).kube, context });
    this.client = new KubeClient(this.#kubeConfig, { repeats: 10 });
    this.usualNamespace = namespaceOf(this.#kubeConfig);
  }

  /** The namespace of a claim or a pod, as for kubectl. From here on -n does not name the storage namespace. */
  takeNamespaceFlag(): string {
    this.#environment = { ...this.#environment, POD_NAMESPACE: process.env.POD_NAMESPACE };
    return this.#flags.namespace ?? this.usualNamespace;
  }

  /** The deployments that would take over from the drivers in this cluster. None if one is installed already. */
  async plannedDeployments(): Promise<(Replaced & { namespace: string; isChosen: boolean })[]> {
    const { names, namespace } = readClusterConfig(this.#environment);
    const provisioner = readText(this.#environment, "PROVISIONER_NAME") && names.provisioner;
    if (await discover(this.client, { provisioner, namespace, usualNamespace: this.usualNamespace })) return [];
    const drivers = await replacedDrivers(this.client, this.#backendTypes).catch(tolerate(403));
    if (provisioner && !drivers?.some((driver) => driver.provisioner === provisioner)) return [];
    // Each deployment needs a namespace of its own.
    const home = namespace ?? "stowage";
    return (drivers ?? []).map((driver, _, { length }) => ({
      ...driver,
      namespace: provisioner || length === 1 ? home : `${home}-${driver.backend}`,
      isChosen: !provisioner || provisioner === driver.provisioner,
    }));
  }

  /** Runs `work` on a fresh view of the deployment, with progress shown until it ends. */
  async use<T>(work: (view: ClusterView) => Promise<T>, hint?: Hint): Promise<{ view: ClusterView; result: T }> {
    const progress = new Progress();
    try {
      const view = await this.#view(progress, hint);
      await view.load();
      return { view, result: await work(view) };
    } catch (error) {
      throw asCallers(asFailure(error));
    } finally {
      progress.end();
      await closeBackendTypes(this.#backendTypes);
    }
  }

  async #view(progress: Progress, hint?: Hint): Promise<ClusterView> {
    const { names, kube, ...config } = readClusterConfig(this.#environment);
    const namespace = config.namespace ?? (kube.inCluster && !kube.kubeconfig ? this.usualNamespace : undefined);
    const urlOverrides = new Map(this.#flags.connectTo?.map(readUrlOverride));
    const isSet = (variable: string): boolean => readText(this.#environment, variable) !== undefined;
    const provisioner = isSet("PROVISIONER_NAME") ? names.provisioner : undefined;
    const { usualNamespace } = this;
    progress.show("Looking for the deployment");
    const found = await discover(this.client, { provisioner, namespace, usualNamespace, hint });
    const foundNames =
      found && isSet("CSI_DRIVER_NAME") ? deriveNames(found.names.provisioner, names.csiDriver) : found?.names;
    const deployment = {
      names: foundNames ?? names,
      namespace: found?.namespace ?? namespace ?? usualNamespace,
      backendTypes: this.#backendTypes,
    };
    const caller = {
      serviceAccount: serviceAccountOf(this.#kubeConfig),
      inPod: kube.inCluster,
      urlOverrides,
      progress: progress.show,
    };
    return new ClusterView(this.client, deployment, caller);
  }
}

function readUrlOverride(typed: string): [string, string] {
  const [from, to, ...rest] = clean(typed)
    .split("=")
    .map((url) => url.trim());
  const normal = (url: string): string => new URL(url).href.replace(/\/+$/, "");
  if (from && to && rest.length === 0 && [from, to].every((url) => /^https?:\/\//i.test(url) && URL.canParse(url))) {
    return [normal(from), normal(to)];
  }
  throw invalid(
    "--connect-to is not two addresses",
    "Write it as http://heketi.storage.svc:8080=http://127.0.0.1:8080",
  );
}

function serviceAccountOf(config: KubeConfig): string | undefined {
  const user = config.getCurrentUser();
  const tokenFile: string | undefined = user?.authProvider?.config?.tokenFile;
  const token = tokenFile ? readFileSync(tokenFile, "utf8") : user?.token;
  return /^system:serviceaccount:(.+)$/.exec(jwt.decode(token?.trim() ?? "", { json: true })?.sub ?? "")?.[1];
}
