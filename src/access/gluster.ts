// A Gluster volume, which the node plugin mounts from the servers that the PV lists.
import { clean } from "../base/text.ts";
import type { AccessMethod, GlusterAccess } from "./access.ts";

/** A PV's path may lead to a folder inside the volume. */
export function glusterReference(path: string): string {
  return `gluster:${clean(path).split("/").find(Boolean)}`;
}

function volumeAttributes({ volume, servers }: GlusterAccess, backend: string): Record<string, string> {
  return { backend, volume, servers: servers.join(",") };
}

export const GLUSTER: AccessMethod<GlusterAccess> = {
  needsNodePlugin: true,
  isHotPlugged: false,
  isSharedFileSystem: true,
  needsInitiator: false,
  pvSource: (access, { csiDriver, volumeId, backend, fsType, mountOptions }) => ({
    mountOptions: mountOptions?.slice(),
    csi: { driver: csiDriver(), volumeHandle: volumeId, fsType, volumeAttributes: volumeAttributes(access, backend) },
  }),
  reference: ({ volume }) => glusterReference(volume),
  referenceIn({ glusterfs, csi }) {
    const path = glusterfs?.path ?? csi?.volumeAttributes?.volume;
    return path ? glusterReference(path) : undefined;
  },
  volumeAttributes,
};
