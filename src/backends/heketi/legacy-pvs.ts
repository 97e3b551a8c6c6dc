// The PVs of the legacy glusterblock and glusterfile provisioners, and of the in-tree GlusterFS plugin.
import type { LegacyVolume, PVSource } from "../backend-type.ts";

const HEKETI_VOLUME_ID = "gluster.kubernetes.io/heketi-volume-id";
const GLUSTERFILE_VOLUME_ID = "gluster.org/heketi-volume-id";
const BLOCKSTRING_FIELDS: Record<string, string> = {
  url: "resturl",
  user: "restuser",
  secret: "restsecretname",
  secretnamespace: "restsecretnamespace",
};

export function readGlusterblockPV({ annotations, spec }: PVSource): LegacyVolume | undefined {
  const { glusterBlockShare: name, Blockstring: blockstring, AccessKey: secret, AccessKeyNs: namespace } = annotations;
  const id = annotations["gluster.org/volume-id"] || /^blockvol_([\da-f]{32})$/.exec(name ?? "")?.[1];
  if (!spec.iscsi || !id) return undefined;
  const fields = (blockstring ?? "").split(",").flatMap((field) => {
    const [, key = "", value = ""] = /^\s*(\w+):(.*)$/s.exec(field) ?? [];
    return Object.hasOwn(BLOCKSTRING_FIELDS, key) ? [[BLOCKSTRING_FIELDS[key], value]] : [];
  });
  return {
    origin: "glusterblock",
    id,
    name: name || undefined,
    parameters: Object.fromEntries(fields),
    chapSecret: secret && namespace && /^glusterblk-.+-secret$/.test(secret) ? { namespace, name: secret } : undefined,
  };
}

export function readGlusterfsPV({ name, annotations, spec: { glusterfs } }: PVSource): LegacyVolume | undefined {
  return (
    glusterfs && {
      origin: "glusterfs",
      id:
        annotations[HEKETI_VOLUME_ID] ??
        annotations[GLUSTERFILE_VOLUME_ID] ??
        /^vol_([\da-f]{32})$/.exec(glusterfs.path)?.[1],
      missingIdFix: `Find it with "heketi-cli volume list", then: kubectl annotate pv ${name} ${HEKETI_VOLUME_ID}=ID`,
      name: glusterfs.path,
      readOnly: glusterfs.readOnly,
    }
  );
}
