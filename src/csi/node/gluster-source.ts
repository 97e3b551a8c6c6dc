import { GLUSTER } from "../../access/gluster.ts";
import { asFailure } from "../../base/failure.ts";
import { clean } from "../../base/text.ts";
import { glusterClients, handToHost } from "../../host/gluster-clients.ts";
import { isMountOf, mountGluster, parseGlusterVolume } from "../../host/gluster.ts";
import type { Described } from "./source.ts";
import { mountTermsOf, type Source } from "./source.ts";

/** `undefined` for a disk, whatever attributes the driver that made its PV has left on it. */
export function glusterSource(request: Described): Source | undefined {
  const { publishContext, volumeContext } = request;
  const { volume: name = "", servers = "", backend = "" } = { ...publishContext, ...volumeContext };
  if (!name && !servers && clean(backend).toLowerCase() !== "heketi-file") return undefined;
  const { options, readOnly } = mountTermsOf(request, GLUSTER);
  const volume = parseGlusterVolume(name, publishContext.servers || servers);
  return {
    readOnly,
    isRaw: false,
    shows: async (mount) => isMountOf(volume, mount),
    showsFormerDevice: async () => false,
    wasNeverStaged: async () => false,
    async mount(path, isMounted) {
      if (!isMounted) await mountGluster(volume, path, [...options, ...(readOnly ? ["ro"] : [])]);
    },
    // A failure is only logged, because a mount that will end with the plugin is better than none.
    async afterMount({ path }, _, call) {
      for (const client of (await glusterClients()).filter(({ mountPath }) => mountPath === path)) {
        await handToHost(client).catch((error: unknown) =>
          call.progress?.(`This mount will end with the plugin: ${asFailure(error).explanation}`),
        );
      }
    },
  };
}
