import type { BackendContext } from "../backend-type.ts";
import type { Backend } from "../backend.ts";
import type { Connector } from "../shared/connector.ts";
import { Limiter } from "../shared/limiter.ts";
import { Pool } from "../shared/pool.ts";
import { createAttacher } from "./attacher.ts";
import { Backups } from "./backups.ts";
import { quotaUsage } from "./causes.ts";
import { checkCloud } from "./check.ts";
import type { Settings } from "./class-parameters.ts";
import { cloudOf, type Cloud } from "./cloud.ts";
import { readConnection } from "./connection.ts";
import { createVolume, findVolumes } from "./create.ts";
import { createExpander } from "./expander.ts";
import { currentOwnerMark } from "./identity.ts";
import { Keystone } from "./keystone.ts";
import { createModifier } from "./modifier.ts";
import { describeMisfit } from "./placement.ts";
import { removeVolume } from "./remove.ts";
import { finishRestore } from "./restores.ts";
import { Snapshots } from "./snapshots.ts";
import { broken, isBroken, awaitCopyable } from "./statuses.ts";

/**
 * A job holds its permit only until Cinder accepts it. More requests would only wait for the lock on the project's
 * quota.
 */
const REQUESTS_PER_CLOUD = 8;

export function createConnector(context: BackendContext): Connector<Backend<Settings>> {
  const pool = new Pool<Limiter, Backend<Settings>>(() => new Limiter(REQUESTS_PER_CLOUD));
  return {
    open(endpoint, credentials, rejections) {
      const connection = readConnection(credentials, endpoint.user);
      return pool.open(connection.authUrl, connection, (limiter) =>
        createBackend(cloudOf(new Keystone(connection, context, rejections), context.clusterName), limiter),
      );
    },
  };
}

function createBackend(cloud: Cloud, limiter: Limiter): Backend<Settings> {
  const { volumes } = cloud;
  const snapshots = new Snapshots(cloud);
  const backups = new Backups(cloud, snapshots);
  return {
    queue: limiter,
    // Nova is left out, since volumes can be made and deleted while it is down.
    ready: ({ signal }) => cloud.cinder.health.require(signal),
    volumes: {
      create: (spec, change) => createVolume(cloud, spec, change),
      find: (owner, call) => findVolumes(cloud, owner, call),
      async get(id, call) {
        const volume = await volumes.get(id, call);
        return volume && volumes.toVolume(volume, call);
      },
      async list(call) {
        const { items, unreadable } = await volumes.list({}, call);
        const lasting = items.filter(({ status }) => status !== "deleting");
        const listed = lasting.map(async (volume) => ({
          ...(await volumes.toVolume(volume, call)),
          ...(isBroken(volume) && { damage: broken(volume) }),
          ...((volume.status !== "available" || volume.attachedTo.length > 0) && { seemsHeld: true }),
        }));
        return { items: await Promise.all(listed), unreadable };
      },
      remove: (ref, job) => removeVolume(cloud, ref, job),
    },
    expander: createExpander(cloud),
    modifier: createModifier(cloud),
    attacher: createAttacher(cloud),
    // As with cinder-csi, a handle is the bare id of either a snapshot or a backup.
    snapshots: {
      create: (spec, change) => (spec.backup ? backups : snapshots).create(spec, change),
      find: (owner, call) => (call.isBackup ? backups : snapshots).find(owner, call),
      get: async (id, call) => (await snapshots.get(id, call)) ?? backups.get(id, call),
      async list(call) {
        const [{ items }, others] = await Promise.all([snapshots.list(call), backups.list(call)]);
        return { items: [...items, ...others], unreadable: [] };
      },
      remove: (ref, job) => (ref.isBackup ? backups : snapshots).remove(ref, job),
    },
    async awaitCopyable({ kind, id, isBackup }, call) {
      if (kind === "volume") await awaitCopyable(cloud, id, call);
      if (isBackup) await backups.awaitRestorable(id, call);
    },
    finishCopy: (copy, wanted, call) => finishRestore(cloud, copy, wanted, call),
    describeMisfit: (volume, wanted, call) => describeMisfit(cloud, volume, wanted, call),
    async setOwner({ id }, owner, call) {
      const body = { metadata: currentOwnerMark(owner) };
      await cloud.cinder.change({ method: "POST", route: "/volumes/:id/metadata", ids: [id], body }, call);
    },
    topology: cloud.zones,
    freeBytes: async (_settings, call) => (await quotaUsage(cloud, call)).freeBytes,
    check: (settings, call) => checkCloud(cloud, settings, call),
  };
}
