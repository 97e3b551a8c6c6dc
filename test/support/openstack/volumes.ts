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

  return {
    volume,
    volumeIs,
    /** Cinder's own list. It fits on one page, as the quota is 1,000. */
    volumes: async () =>
      (await member.volume("GET", "/volumes/detail")).volumes.map(({ id, name, size, status, attachments }) => ({
        id,
        name,
        status,
        size: size * GIB,
        holders: attachments.map(({ server_id: server }) => server),
      })),
    /** Makes a volume as someone else would. `fields` are those of Cinder's request. */
    async plant(fields) {
      const { id, name } = (await member.volume("POST", "/volumes", { volume: { size: 1, name: "theirs", ...fields } }))
        .volume;
      history.push({ event: "planted", id, name });
      await volumeIs(id, "available");
      return { id, name };
    },
    async removeBehindBack(id) {
      await member.volume("DELETE", `/volumes/${id}`);
      await volumeIs(id, undefined);
    },
    act: (id, action) => member.volume("POST", `/volumes/${id}/action`, action),
  };
}

/** The entry for the history, if the gateway's exchange is a change that Cinder accepted. */
export function changeIn({ method, path, body, status, reply }) {
  const [isVolumes, id] = /^\/volume\/.*\/volumes(?:\/([^/?]+))?/.exec(path) ?? [];
  if (!isVolumes || status !== 202) return undefined;
  if (method === "DELETE") return { event: "deleted", id };
  if (id) return body.includes("os-extend") ? { event: "expanded", id } : undefined;
  const { volume } = JSON.parse(reply);
  return { event: "created", id: volume.id, name: volume.name };
}
