// A project's volumes, as Cinder itself reports them.
import { until } from "../wait.ts";
import { PATIENCE } from "./servers.ts";

const GIB = 2 ** 30;

export function volumesOf(member, history) {
  const volume = (id) =>
    member.volume("GET", `/volumes/${id}`).then(
      (reply) => reply.volume,
      (error) => (error.status === 404 ? undefined : Promise.reject(error)),
    );
  /** `undefined` stands for gone. */
  const volumeIs = (id, status) =>
    until(`volume ${id} to be ${status ?? "gone"}`, async () => (await volume(id))?.status === status, PATIENCE);

  async function list(earlier = []) {
    const query = earlier.length > 0 ? `?marker=${earlier.at(-1).id}` : "";
    const page = await member.volume("GET", `/volumes/detail${query}`).catch((error) => {
      if (error.status !== 404 || !query) throw error;
    });
    // The volume that marked the place has just been deleted.
    if (!page) return list();
    return page.volumes_links ? list([...earlier, ...page.volumes]) : [...earlier, ...page.volumes];
  }

  return {
    volume,
    volumeIs,
    /** Cinder's own list. */
    volumes: async () =>
      (await list()).map(({ id, name, size, status, attachments, ...rest }) => ({
        zone: rest.availability_zone,
        sourceId: rest.snapshot_id ?? rest.source_volid ?? undefined,
        id,
        name,
        status,
        size: size * GIB,
        holders: attachments.map(({ server_id: server }) => server),
      })),
    async snapshots(earlier = []) {
      const page = await member.volume(
        "GET",
        `/snapshots/detail${earlier.length > 0 ? `?marker=${earlier.at(-1).id}` : ""}`,
      );
      const all = [...earlier, ...page.snapshots.map(({ id, name, volume_id: sourceId }) => ({ id, name, sourceId }))];
      return page.snapshots_links ? this.snapshots(all) : all;
    },
    backups: async () => (await member.volume("GET", "/backups/detail")).backups,
    /** Makes a volume as someone else would. `fields` are those of Cinder's request. A fault switch applies to it too. */
    async plant(fields) {
      const { id, name } = (await member.volume("POST", "/volumes", { volume: { size: 1, name: "theirs", ...fields } }))
        .volume;
      history.push({ event: "planted", id, name });
      await until(`volume ${id} to be made`, async () => (await volume(id)).status !== "creating", PATIENCE);
      return { id, name };
    },
    async removeBehindBack(id) {
      await member.volume("DELETE", `/volumes/${id}`);
      await volumeIs(id, undefined);
    },
    /** Makes the record that Nova would, without Nova. Resolves with its id. */
    async recordAttachment(id, serverId, { isConnected = false } = {}) {
      const wanted = { volume_uuid: id, instance_uuid: serverId, ...(isConnected && { connector: { host: "host1" } }) };
      const { attachment } = await member.volume("POST", "/attachments", { attachment: wanted });
      if (isConnected) await member.volume("POST", `/attachments/${attachment.id}/action`, { "os-complete": null });
      return attachment.id;
    },
    act: (id, action) => member.volume("POST", `/volumes/${id}/action`, action),
  };
}

/** The volumes that a reply describes. */
export function statusesIn({ path, status, reply }) {
  if (!/^\/volume\/.*\/volumes/.test(path) || status >= 300 || !reply) return [];
  const { volume, volumes = [volume] } = JSON.parse(reply);
  return volumes.filter((one) => one?.status);
}

/** The entry for the history, if the gateway's exchange is a change that was accepted. */
export function changeIn({ method, path, body, status, reply }) {
  const [, vmId, detachedId] = /\/servers\/([^/]+)\/os-volume_attachments\/?(.*)/.exec(path) ?? [];
  if (vmId && status === 202) return { event: "detached", id: detachedId, vmId };
  if (vmId && status === 200 && body)
    return { event: "attached", id: JSON.parse(reply).volumeAttachment.volumeId, vmId };
  const [isSnapshots, snapshotId] = /^\/volume\/.*\/snapshots(?:\/([^/?]+))?/.exec(path) ?? [];
  if (isSnapshots && status === 202) {
    if (snapshotId) return { event: "snapshot deleted", id: snapshotId };
    const { id, name } = JSON.parse(reply).snapshot;
    return { event: "snapshot created", id, name };
  }
  const [isVolumes, id] = /^\/volume\/.*\/volumes(?:\/([^/?]+))?/.exec(path) ?? [];
  if (!isVolumes || status !== 202) return undefined;
  if (method === "DELETE") return { event: "deleted", id };
  if (id) return body.includes("os-extend") ? { event: "expanded", id } : undefined;
  const { volume } = JSON.parse(reply);
  return { event: "created", id: volume.id, name: volume.name };
}
