// What a bug report needs. Each field is chosen by name, so no Secret's data, pod's variable or annotation can get in.
import type { CoreV1Event, V1ContainerStatus } from "@kubernetes/client-node";
import { mapLimited } from "../../base/async.ts";
import { asFailure, Failure } from "../../base/failure.ts";
import { VERSION } from "../../base/version.ts";
import type { Entry } from "../../cluster/findings.ts";
import { asCallers, listAll, type ClusterView } from "../../cluster/view.ts";
import { EVENTS, PODS, SERVER_VERSION } from "../../kube/resources.ts";
import { listVolumes } from "../list/list.ts";
import { imageOf, ownPods } from "../own-pods.ts";
import { seenAt, type Pod } from "../pods.ts";

const FORMAT = 1;
const MOST_EVENTS = 1_000;
const LOG_LINES = { controller: 2_000, node: 300 };
const MOST_LOGS = 50;
const PARALLEL_READS = 8;

export async function gatherBundle(view: ClusterView, checks: readonly Entry[]): Promise<object> {
  const { names, namespace, client } = view;
  view.caller.progress("Gathering the bundle");
  return {
    format: FORMAT,
    madeAt: new Date().toISOString(),
    command: { version: VERSION, node: process.version },
    kubernetes: await orWhyNot(
      async () => (await client.get<{ gitVersion: string }>({ resource: SERVER_VERSION }))?.gitVersion,
    ),
    provisioner: names.provisioner,
    namespace,
    checks,
    // A class that Stowage refuses may have a key or a password among its parameters.
    classes: view.ownClasses.map(({ name, parameters, config }) => ({
      name,
      parameters: config instanceof Failure ? Object.keys(parameters) : parameters,
    })),
    secrets: [...view.secrets.values()].flatMap(({ name, credentials }) =>
      credentials ? { name, keys: Object.keys(credentials) } : [],
    ),
    nodes: Array.from(view.nodes.values(), ({ name, ready, systemUuid, providerId, outOfService }) => ({
      name,
      ready,
      systemUuid,
      providerId,
      outOfService,
    })),
    volumes: await orWhyNot(async () => listVolumes(view, {})),
    events: await orWhyNot(() => latestEvents(view)),
    controllers: await orWhyNot(() => podsWithLogs(view, "controller")),
    nodePlugins: await orWhyNot(() => podsWithLogs(view, "node")),
  };
}

/** A bundle is wanted most when things are broken, so a part that cannot be read does not cost the others. */
function orWhyNot<T>(read: () => Promise<T>): Promise<T | { unread: string }> {
  return read().catch((error: unknown) => ({ unread: asCallers(asFailure(error)).explanation }));
}

async function latestEvents({ client, names }: ClusterView): Promise<object[]> {
  const sources = [...new Set([names.provisioner, names.csiDriver ?? names.provisioner])];
  const lists = sources.map((source) =>
    listAll<CoreV1Event>(client, { resource: EVENTS }, { fieldSelector: `source=${source}` }),
  );
  const events = (await Promise.all(lists)).flat().toSorted((one, other) => seenAt(one) - seenAt(other));
  return events.slice(-MOST_EVENTS).map(({ lastTimestamp, count, type, reason, message, involvedObject }) => {
    const { kind, namespace, name } = involvedObject;
    return { lastTimestamp, count, type, reason, kind, namespace, name, message };
  });
}

async function podsWithLogs(view: ClusterView, component: keyof typeof LOG_LINES): Promise<object[]> {
  const pods = await ownPods(view, component);
  if (!pods) {
    throw new Failure("Permission", `this user may not list pods in namespace ${view.namespace}`, {
      fix: "Run this command as a user who may, such as the cluster's administrator.",
    });
  }
  const troubledFirst = pods.toSorted((one, other) => troubleOf(other) - troubleOf(one));
  return mapLimited(troubledFirst.entries(), PARALLEL_READS, async ([index, pod]) => {
    const { name } = pod.metadata;
    const { ready = false, restartCount = 0, state } = statusOf(pod) ?? {};
    const logOf = (previous: boolean): Promise<unknown> =>
      orWhyNot(async () => {
        const query = { container: "stowage", tailLines: String(LOG_LINES[component]), previous: String(previous) };
        const text = await view.client.readLog({ resource: PODS, namespace: view.namespace, name }, query);
        return text.split("\n").filter(Boolean);
      });
    const hasRoom = index < MOST_LOGS;
    return {
      name,
      node: pod.spec?.nodeName,
      image: imageOf(pod),
      ready,
      restartCount,
      waiting: state?.waiting?.reason,
      log: hasRoom ? await logOf(false) : undefined,
      logBeforeRestart: hasRoom && restartCount > 0 ? await logOf(true) : undefined,
    };
  });
}

function statusOf({ status }: Pod): V1ContainerStatus | undefined {
  return status?.containerStatuses?.find(({ name }) => name === "stowage");
}

function troubleOf(pod: Pod): number {
  const status = statusOf(pod);
  return status?.ready ? status.restartCount : Number.MAX_SAFE_INTEGER;
}
