import * as z from "zod/mini";
import { GLUSTER } from "../../access/gluster.ts";
import { SINGLE_NODE_MODES } from "../../access/modes.ts";
import { GIB } from "../../base/quantity.ts";
import { splitList } from "../../base/text.ts";
import type { BackendType, ClassConfig, Variables } from "../backend-type.ts";
import { badParameter, Parameters } from "../shared/parameters.ts";
import { readClusters, readEndpoint } from "./class-parameters.ts";
import type { CommonSettings, Described, Kind } from "./kind.ts";
import { readGlusterfsPV } from "./legacy-pvs.ts";
import { CA_KEY } from "./login.ts";
import { ownerOf } from "./names.ts";
import { Hosts, Id, parseId } from "./replies.ts";

const DEFAULT_GID_MIN = 2_000;
/** The in-tree plugin's default for gidMax. Classes may name it, although Heketi takes only lower ids. */
const GID_CEILING = 2 ** 31 - 1;
/** The only combinations of data and redundancy that Heketi takes. */
const DISPERSIONS = ["disperse:2:1", "disperse:4:2", "disperse:8:3", "disperse:8:4"];
/** The first spelling is the in-tree plugin's, and the second is glusterfile's. */
const SECRET = { name: ["secretName", "restsecretname"], namespace: ["secretNamespace", "restsecretnamespace"] };

type Durability =
  | { type: "none" }
  | { type: "replicate"; replicate: { replica: number } }
  | { type: "disperse"; disperse: { data: number; redundancy: number } };

interface FileSettings extends CommonSettings {
  durability: Durability;
  options: readonly string[];
  snapFactor: number;
}

const FileVolume = z.object({
  id: Id,
  name: z.string().check(z.regex(/^[\w-]+$/)),
  size: z.int().check(z.positive()),
  cluster: Id,
  gid: z.optional(z.int()),
  block: z.optional(z.boolean()),
  durability: z.optional(z.object({ disperse: z.optional(z.object({ data: z.optional(z.int()) })) })),
  mount: z.object({ glusterfs: z.object({ hosts: Hosts }) }),
});

function describe({ id, name, size, cluster, gid, block, durability, mount }: z.infer<typeof FileVolume>): Described {
  return {
    volume: {
      id,
      name,
      location: cluster,
      bytes: size * GIB,
      owner: ownerOf(name),
      gid: gid || undefined,
      access: { kind: "gluster", volume: name, servers: mount.glusterfs.hosts },
    },
    isHosting: block ?? false,
    expansionTo: (gib) => ({ expand_size: Math.max(gib - size, durability?.disperse?.data ?? 1) }),
  };
}

export const fileKind: Kind<FileSettings> = {
  name: "file",
  collection: "volumes",
  operationSuffix: "volume",
  // Gluster joins the name, a host name and a brick path of about 100 characters into a file name of at most 255.
  nameLimit: 96,
  schema: z.pipe(FileVolume, z.transform(describe)),
  creation: ({ gid, settings: { durability, options, snapFactor } }, gib) => ({
    // Heketi makes no brick under 1 GiB, and a dispersed volume has one for each data fragment.
    size: Math.max(gib, durability.type === "disperse" ? durability.disperse.data : 1),
    gid,
    durability,
    glustervolumeoptions: options,
    snapshot: { enable: true, factor: snapFactor },
  }),
  needs: ({ durability }) => {
    if (durability.type === "none") return { nodes: 1, reason: "the volume has 1 replica" };
    if (durability.type === "replicate") {
      const { replica } = durability.replicate;
      return { nodes: replica, reason: `the volume has ${replica} replicas` };
    }
    const { data, redundancy } = durability.disperse;
    return { nodes: data + redundancy, reason: `the volume is dispersed ${data}+${redundancy}` };
  },
};

const VARIABLES: Variables = {
  help: {
    HEKETI_URL: "Heketi's address",
    HEKETI_USER: "Default: admin",
    HEKETI_KEY: "Leave it out for a Heketi that takes no login",
    HEKETI_CA_BUNDLE: "Heketi's CA, as PEM text",
  },
  read({ HEKETI_URL: resturl = "", HEKETI_USER: restuser = "admin", HEKETI_KEY: key, HEKETI_CA_BUNDLE: ca }, secret) {
    const login = { restuser, secretName: secret.name, secretNamespace: secret.namespace };
    const parameters = { resturl, ...(key ? login : { restauthenabled: "false" }) };
    const { endpoint } = fileClass.parseParameters(new Parameters(parameters), secret.namespace);
    return { endpoint, parameters, credentials: { ...(key && { key }), ...(ca && { [CA_KEY]: ca }) } };
  },
};

export const fileClass: Omit<BackendType<FileSettings>, "open" | "snapshots"> = {
  name: "heketi-file",
  parameters: [
    "resturl",
    "restuser",
    ...SECRET.name,
    ...SECRET.namespace,
    "restauthenabled",
    "clusterid",
    "volumetype",
    "volumeoptions",
    "gidMin",
    "gidMax",
    "volumenameprefix",
    "snapfactor",
    "customepnameprefix",
    "restuserkey",
  ],
  impliedBy: [],
  connectionParameters: ["resturl", "restuser", "restuserkey", "restauthenabled", ...SECRET.name, ...SECRET.namespace],
  secretKeys: ["key"],
  replaces: { inTreePlugin: "kubernetes.io/glusterfs", others: /^gluster\.org\/glusterfile/ },
  replacedDriver: { image: /glusterfile-prov/ },
  variables: VARIABLES,
  access: GLUSTER,
  accessModes: { Filesystem: [...SINGLE_NODE_MODES, "ReadOnlyMany", "ReadWriteMany"], Block: [] },
  sizeUnit: GIB,
  parseId,
  readLegacyPV: readGlusterfsPV,
  readEndpoint: (parameters, storageNamespace) => readEndpoint(parameters, SECRET, storageNamespace),

  parseParameters(parameters, storageNamespace) {
    if (parameters.text("restuserkey")) {
      throw badParameter(
        "parameter restuserkey shows Heketi's key to everyone who can read the class",
        'Move the key to "key" in a Secret, name that Secret in secretName, and remove restuserkey.',
      );
    }
    const volumeTypes = `replicate:1 to replicate:3, ${DISPERSIONS.join(", ")} or none`;
    const optionList = 'pairs of an option and its value, such as "performance.stat-prefetch off, nfs.disable on"';
    return {
      endpoint: this.readEndpoint(parameters, storageNamespace),
      gidRange: readGidRange(parameters),
      settings: {
        clusters: readClusters(parameters, "clusterid"),
        prefix: parameters.text("volumenameprefix") ?? "vol",
        durability: parameters.parsed("volumetype", volumeTypes, parseDurability) ?? replicated(3),
        options: parameters.parsed("volumeoptions", optionList, parseOptions) ?? [],
        snapFactor: parameters.parsed("snapfactor", "a number from 1 to 100", parseSnapFactor) ?? 1,
      },
    };
  },
};

function readGidRange(parameters: Parameters): ClassConfig["gidRange"] {
  const min = parameters.integer("gidMin", 1, GID_CEILING - 1) ?? DEFAULT_GID_MIN;
  const max = Math.min(parameters.integer("gidMax", 1, GID_CEILING) ?? GID_CEILING, GID_CEILING - 1);
  if (min > max) throw badParameter(`gidMin (${min}) is above gidMax (${max})`, "Lower gidMin or raise gidMax.");
  return { min, max };
}

function replicated(replica: number): Durability {
  return { type: "replicate", replicate: { replica } };
}

function parseDurability(typed: string): Durability | undefined {
  const text = typed.toLowerCase().replace(/\s*:\s*/g, ":");
  if (text === "none") return { type: "none" };
  const [, first = 3, second] = text.split(":");
  if (/^replicate(:[1-3])?$/.test(text)) return replicated(Number(first));
  if (!DISPERSIONS.includes(text)) return undefined;
  return { type: "disperse", disperse: { data: Number(first), redundancy: Number(second) } };
}

/** Heketi pastes each option into a shell command on a storage node, so nothing that a shell acts on may pass. */
function parseOptions(text: string): string[] | undefined {
  const options = splitList(text).map((option) => option.replace(/\s+/g, " "));
  return options.every((option) => /^\w[\w.-]* ([\w.:/*%@+=-]|!=)+$/.test(option)) ? options : undefined;
}

function parseSnapFactor(text: string): number | undefined {
  return /^\d+(\.\d+)?$/.test(text) && Number(text) >= 1 && Number(text) <= 100 ? Number(text) : undefined;
}
