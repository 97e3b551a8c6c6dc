// Kubelet turns a volume's condition into an event only behind an alpha feature gate, so the plugin writes its own.
import { hostname } from "node:os";
import type { V1PersistentVolume } from "@kubernetes/client-node";
import { mapLimited } from "../base/async.ts";
import { asFailure } from "../base/failure.ts";
import type { Logger } from "../base/log.ts";
import type { ClusterConfig } from "../config/cluster.ts";
import { explain } from "../host/health.ts";
import { KubeClient } from "../kube/client.ts";
import { EventRecorder, type Subject } from "../kube/events.ts";
import { loadKubeConfig } from "../kube/kubeconfig.ts";
import { CLAIMS, NODES, PODS, PVS } from "../kube/resources.ts";
import { describeUsers, podAt } from "../csi/node/kubelet-files.ts";
import type { BrokenMount } from "../csi/node/monitor.ts";

const READS_AT_ONCE = 16;

export function connectMountEvents(kube: ClusterConfig["kube"], driverName: string, log: Logger): MountEvents {
  return new MountEvents(new KubeClient(loadKubeConfig(kube)), driverName, log);
}

export class MountEvents {
  readonly #client: KubeClient;
  readonly #recorder: EventRecorder;
  readonly #log: Logger;
  /** The claim of each mount that was broken in the last round, so that an outage costs one read a volume. */
  #claims = new Map<string, Subject | undefined>();

  constructor(client: KubeClient, driverName: string, log: Logger) {
    const source = { component: driverName, host: hostname() };
    this.#client = client;
    this.#recorder = new EventRecorder(client, source, () => ({ resource: NODES, name: source.host }), log);
    this.#log = log;
  }

  /** Warns on each pod that has a broken mount, and on its claim. */
  async report(mounts: readonly BrokenMount[]): Promise<void> {
    const claims = new Map<string, Subject | undefined>();
    await mapLimited(mounts, READS_AT_ONCE, async ({ volume, fault, paths }) => {
      const { specVolID: pv = volume.volumeHandle, nodeName = hostname() } = volume;
      claims.set(pv, this.#claims.get(pv) ?? (await this.#claimOf(pv)));
      const pods = (await Promise.all(paths.map(podAt))).map((pod) => pod && { resource: PODS, ...pod });
      const message = `The mount of ${pv} on node ${nodeName} is broken for ${await describeUsers(paths)}: ${explain(fault)}`;
      for (const subject of [claims.get(pv), ...pods]) {
        if (subject) this.#recorder.record(subject, { type: "Warning", reason: "VolumeConditionAbnormal", message });
      }
    });
    this.#claims = claims;
  }

  async #claimOf(name: string): Promise<Subject | undefined> {
    const pv = await this.#client
      .get<V1PersistentVolume>({ resource: PVS, name })
      .catch((error: unknown) => void this.#log.warn(asFailure(error).explanation));
    const claim = pv?.spec?.claimRef;
    return claim?.name ? { resource: CLAIMS, namespace: claim.namespace, name: claim.name, uid: claim.uid } : undefined;
  }
}
