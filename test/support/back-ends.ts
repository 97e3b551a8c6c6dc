// Every back end, as the cluster tests, the crash points, the chaos run and the demo need to know it.
import { readdirSync } from "node:fs";
import type { Call } from "./proxy.ts";

/** The default export of each file in back-ends/, which is named after its back end. */
export interface Descriptor {
  /**
   * Starts the server. It has `url`, `history` (`{ event, id, name, vmId }`), `volumes()`, `secrets()`, `stop()` and
   * `start()` for an outage, and `close()` if ending it takes more. With disks it has `addVm({ name })`, and its
   * volumes have `holders`, and an attach or detach that a client asked for has `byClient` in the history. Any of these may be async but `secrets`. A volume's name ends with its claim's uid.
   */
  start(options?): Promise<any>;
  /** The Secret's data. It must follow from `sim.url`, which may be a proxy's. */
  credentials(sim): Record<string, string>;
  parameters(sim, secret): Record<string, string>;
  /** What the demo calls it. */
  title: string;
  /** It needs a component that is too slow to start for each test, so it is left out of the loops over back ends. */
  isHeavy?: boolean;
  /** `start` takes `tls`, the key and certificate to serve. */
  servesTls?: boolean;
  /** For a back end with disks: what a VM's Node reports besides its system UUID. */
  nodeSpec?(vm): object;
  /** For fail-over. Each resolves once the back end shows the VM so. */
  powerOff?(sim, vm): unknown;
  powerOn?(sim, vm): unknown;
  /** The `size` that `volumes()` shows for 1 GiB. */
  gib: number;
  /** It joins the changes that wait for one VM, so a crash point needs a VM of its own. */
  joinsChanges?: boolean;
  /** A second volume may exist for a moment, as after a failed create. None may be left at rest. */
  makesSpareVolumes?: boolean;

  /** The change at the heart of each operation, as `describeCall` labels it. */
  landmarks: Record<string, RegExp>;
  /** The same for snapshots and copies, if it has them. `start` then gives `snapshots()` too. */
  copyLandmarks?: Record<string, RegExp>;
  /** For the operation `modify`: a VolumeAttributesClass's parameters, and what `volumes()` then shows. */
  addAttribute?(sim): { parameters: object; shown: object };
  /** By default a call is labelled by method and route, and any but a GET writes. A shared one is about no claim. */
  describeCall?(call: Call): { label?: string; isWrite?: boolean; isShared?: boolean } | undefined;
  /** Ids that the calls about an owner's volume may hold, though no reply to one of them has shown them. */
  idsOf?(sim, owner): string[];

  /** Adds a volume with the claim's uid in its name, as another cluster would after restoring this one's claims. */
  plantLookalike(sim, claim): unknown;
  /** Arms faults that only this back end has, for one round of a chaos run. */
  armFaults?(sim): unknown;
  /** How many times longer than a simulator it may take. */
  slowness?: number;
}

const folder = new URL("back-ends/", import.meta.url);
const load = async (file) => [file.replace(".ts", ""), (await import(new URL(file, folder).href)).default];

export const BACK_ENDS: Record<string, Descriptor> = Object.fromEntries(
  await Promise.all(readdirSync(folder).sort().map(load)),
);
export const LIGHT_BACK_ENDS = Object.keys(BACK_ENDS).filter((name) => !BACK_ENDS[name].isHeavy);
