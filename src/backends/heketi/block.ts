import * as z from "zod/mini";
import { ISCSI } from "../../access/iscsi.ts";
import { SINGLE_NODE_MODES } from "../../access/modes.ts";
import { GIB } from "../../base/quantity.ts";
import type { BackendType } from "../backend-type.ts";
import { readClusters, readEndpoint } from "./class-parameters.ts";
import type { CommonSettings, Described, Kind } from "./kind.ts";
import { readGlusterblockPV } from "./legacy-pvs.ts";
import { ownerOf } from "./names.ts";
import { Hosts, Id, parseId } from "./replies.ts";

const DEFAULT_FS_TYPE = "xfs";

interface BlockSettings extends CommonSettings {
  hacount: number;
  chap: boolean;
}

const BlockVolume = z.object({
  id: Id,
  name: z.string(),
  size: z.int().check(z.positive()),
  usablesize: z.optional(z.int()),
  cluster: Id,
  blockvolume: z.object({
    hosts: Hosts,
    iqn: z.string().check(z.minLength(1)),
    lun: z.int(),
    username: z.optional(z.string()),
    password: z.optional(z.string()),
  }),
});

function describe({ id, name, size, usablesize, cluster, blockvolume }: z.infer<typeof BlockVolume>): Described {
  const { hosts, iqn, lun, username, password } = blockvolume;
  const chap = username && password ? { username, password } : undefined;
  return {
    volume: {
      id,
      name,
      location: cluster,
      // A half-done expansion raises only `size`. Volumes from before Heketi could expand have no `usablesize`.
      bytes: (usablesize || size) * GIB,
      owner: ownerOf(name),
      access: { kind: "iscsi", portals: hosts, iqn, lun, chap },
    },
    isHosting: false,
    expansionTo: (gib) => ({ new_size: Math.max(gib, size) }),
  };
}

export const blockKind: Kind<BlockSettings> = {
  name: "block",
  collection: "blockvolumes",
  operationSuffix: "block-volume",
  nameLimit: 128,
  schema: z.pipe(BlockVolume, z.transform(describe)),
  creation: ({ settings }, gib) => ({ size: gib, hacount: settings.hacount, auth: settings.chap }),
  needs: ({ hacount }, clusterNodes) => ({
    // Heketi takes 0, or more than the cluster has, to mean all of its nodes.
    nodes: Math.min(hacount || Infinity, Math.max(3, clusterNodes)),
    reason: `hacount is ${hacount}, and a new block-hosting volume has 3 replicas`,
  }),
};

export const blockClass: Omit<BackendType<BlockSettings>, "open" | "snapshots"> = {
  name: "heketi-block",
  parameters: [
    "resturl",
    "restuser",
    "restsecretname",
    "restsecretnamespace",
    "restauthenabled",
    "clusterids",
    "hacount",
    "chapauthenabled",
    "volumenameprefix",
    "opmode",
    "blockmodeargs",
    "fstype",
  ],
  impliedBy: ["resturl"],
  connectionParameters: ["resturl", "restuser", "restsecretname", "restsecretnamespace", "restauthenabled"],
  secretKeys: ["key"],
  replaces: { others: /^gluster\.org\/glusterblock/ },
  replacedDriver: { image: /gluster-?block-prov/ },
  access: ISCSI,
  // A raw iSCSI device has no mount options, so nothing on its PV could keep a pod from writing to it.
  accessModes: { Filesystem: [...SINGLE_NODE_MODES, "ReadOnlyMany"], Block: SINGLE_NODE_MODES },
  sizeUnit: GIB,
  defaultFsType: DEFAULT_FS_TYPE,
  parseId,
  readLegacyPV: readGlusterblockPV,
  readEndpoint: (parameters, storageNamespace) =>
    readEndpoint(parameters, { name: "restsecretname", namespace: "restsecretnamespace" }, storageNamespace),

  parseParameters(parameters, storageNamespace) {
    parameters.parsed("opmode", "heketi, with a resturl: Stowage does not run gluster-block itself", (mode) =>
      mode.toLowerCase() === "heketi" ? mode : undefined,
    );
    return {
      endpoint: this.readEndpoint(parameters, storageNamespace),
      fsType: parameters.choice("fstype", ["xfs", "ext4", "ext3", "ext2", "btrfs"]) ?? DEFAULT_FS_TYPE,
      settings: {
        clusters: readClusters(parameters, "clusterids"),
        prefix: parameters.text("volumenameprefix") ?? "blockvol",
        hacount: parameters.integer("hacount", 0, 64) ?? 3,
        chap: parameters.boolean("chapauthenabled") ?? true,
      },
    };
  },
};
