import type * as z from "zod/mini";
import type { Volume, VolumeSpec } from "../backend.ts";

export interface CommonSettings {
  /** Empty when any cluster will do. */
  clusters: readonly string[];
  prefix: string;
}

/** A volume as Heketi describes it. */
export interface Described {
  volume: Volume;
  /** A file volume that holds block volumes, and so belongs to Heketi. */
  isHosting: boolean;
  /** The body of the request that grows it to at least `gib`. */
  expansionTo(gib: number): object;
}

/** What differs between block and file volumes. */
export interface Kind<Settings extends CommonSettings = CommonSettings> {
  /** As Heketi's cluster flags spell it. */
  name: "block" | "file";
  /** The path of the volumes, and the key of their list. */
  collection: "blockvolumes" | "volumes";
  /** What follows `create-`, `delete-` and `expand-` in the types of Heketi's operations. */
  operationSuffix: string;
  nameLimit: number;
  schema: z.ZodMiniType<Described>;
  /** The body of a create request, less the name and the clusters. */
  creation(spec: VolumeSpec<Settings>, gib: number): object;
  /** How many online nodes a new volume takes, and what for. */
  needs(settings: Settings, clusterNodes: number): { nodes: number; reason: string };
}
