import { readFileSync } from "node:fs";
import { hostname } from "node:os";
import { dirname, isAbsolute, join, resolve } from "node:path";
import { invalid } from "../base/failure.ts";
import { isUuid } from "../base/text.ts";
import { readServiceConfig, type ClusterConfig } from "./cluster.ts";
import { readHttpAddress, type ListenAddress } from "./controller.ts";
import { readLogLevel, readParsed, readText, type Environment } from "./environment.ts";
import { readNames, requireCsiDriver, type Names } from "./names.ts";

/** The most that the kernel takes as the path of a Unix socket. */
const SOCKET_PATH_BYTES = 107;
const SYSTEM_UUID_FILE = "/sys/class/dmi/id/product_uuid";

/** What `stowage node` and `stowage csi` have in common. */
export interface PluginConfig {
  driverName: string;
  socket: string;
  logLevel: string;
}

export interface NodeConfig extends PluginConfig {
  names: Names;
  nodeId: string;
  nodeName: string;
  /** The plugin's own pod, if it is told. It reports on its node by events there. */
  pod?: { namespace: string; name: string; uid: string };
  kubeletRoot: string;
  /** The socket's folder, which outlasts the plugin's pod. */
  stateFolder: string;
  /** Absent when the socket is outside kubelet's folder, as it is under Nomad. */
  registrationSocket?: string;
  deviceFolder: string;
  deviceWaitMs: number;
  firstUseFolder: string;
  /** 0 for no limit. */
  maxVolumes: number | "auto";
  readyFile?: string;
  http?: ListenAddress;
  /** Absent when the plugin is given no way to the API server. It then writes no events, and leaves iSCSI volumes alone. */
  kube?: ClusterConfig["kube"];
}

function readPath(environment: Environment, variable: string): string | undefined {
  return readParsed(environment, variable, "an absolute path", (path) =>
    isAbsolute(path) ? resolve(path) : undefined,
  );
}

function readKubeletRoot(environment: Environment): string {
  return readPath(environment, "KUBELET_ROOT") ?? "/var/lib/kubelet";
}

function checkedSocket(path: string): string {
  if (Buffer.byteLength(path) <= SOCKET_PATH_BYTES) return path;
  throw invalid(
    `the socket path ${path} is longer than ${SOCKET_PATH_BYTES} bytes`,
    "Shorten CSI_ENDPOINT, KUBELET_ROOT or CSI_DRIVER_NAME.",
  );
}

export function readPluginConfig(environment: Environment, defaultSocketName: string): PluginConfig {
  const names = readNames(environment);
  const driverName = requireCsiDriver(names);
  const socket = readParsed(environment, "CSI_ENDPOINT", "a Unix socket, as unix:///path/csi.sock", (endpoint) => {
    const path = endpoint.replace(/^unix:(\/\/)?/i, "");
    return isAbsolute(path) ? resolve(path) : undefined;
  });
  return {
    driverName,
    socket: checkedSocket(socket ?? join(readKubeletRoot(environment), "plugins", driverName, defaultSocketName)),
    logLevel: readLogLevel(environment),
  };
}

/** A VM's system UUID is its id. A machine without one can still mount Gluster volumes. */
function defaultNodeId(): string {
  try {
    return readFileSync(SYSTEM_UUID_FILE, "utf8").trim().toLowerCase() || hostname();
  } catch {
    return hostname();
  }
}

export function readNodeConfig(environment: Environment): NodeConfig {
  const plugin = readPluginConfig(environment, "csi.sock");
  const root = readKubeletRoot(environment);
  const nodeId = readParsed(environment, "NODE_ID", "at most 128 characters", (id) => {
    if (isUuid(id)) return id.toLowerCase();
    return id.length <= 128 ? id : undefined;
  });
  const waitSeconds = readParsed(environment, "DEVICE_WAIT_SECONDS", "a number from 0 to 100", (typed) => {
    const seconds = Number(/^([\d.]+) ?s?$/i.exec(typed)?.[1]);
    return seconds <= 100 ? seconds : undefined;
  });
  const maxVolumes = readParsed(environment, "MAX_VOLUMES", "a whole number, or auto", (typed) => {
    if (typed.toLowerCase() === "auto") return "auto";
    return /^\d{1,6}$/.test(typed) ? Number(typed) : undefined;
  });
  const { kube, names, namespace } = readServiceConfig(environment);
  const [name, uid] = [readText(environment, "POD_NAME"), readText(environment, "POD_UID")];
  return {
    ...plugin,
    names,
    nodeName: readText(environment, "NODE_NAME") ?? hostname(),
    pod: namespace && name && uid ? { namespace, name, uid } : undefined,
    kubeletRoot: root,
    stateFolder: dirname(plugin.socket),
    nodeId: nodeId ?? defaultNodeId(),
    registrationSocket: plugin.socket.startsWith(`${root}/`)
      ? checkedSocket(join(root, "plugins_registry", `${plugin.driverName}-reg.sock`))
      : undefined,
    deviceFolder: readPath(environment, "DEVICE_FOLDER") ?? "/dev/disk/by-id",
    deviceWaitMs: 1000 * (waitSeconds ?? 30),
    firstUseFolder: join(dirname(plugin.socket), "stowage-first-use"),
    maxVolumes: maxVolumes ?? 0,
    readyFile: readPath(environment, "READY_FILE"),
    http: readHttpAddress(environment),
    kube: kube.inCluster || kube.kubeconfig ? kube : undefined,
  };
}
