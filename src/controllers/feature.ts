import type { Finding } from "../cluster/findings.ts";
import type { ClusterView } from "../cluster/view.ts";
import type { Permission } from "../kube/access.ts";
import type { Stored } from "../kube/objects.ts";
import type { Attachment } from "../records/attachment.ts";
import type { Claim } from "../records/claim.ts";
import type { PV } from "../records/pv.ts";
import type { Context, Controller, Options } from "./controller.ts";

/** The objects that `stowage explain` asks every feature about. */
export interface Explained {
  claim: Claim;
  pv: PV;
  attachment: Attachment;
}

/** What a folder of controllers declares. With its line in table.ts, that is all the wiring that it needs. */
export interface Feature {
  /** Absent for a feature that is always on. */
  isEnabled?(options: Partial<Options>): boolean;
  /** What it needs besides the right to watch the shared caches. */
  permissions?(storageNamespace: string): Permission[];
  /** What it needs only for objects that few clusters have. A replica is ready without these. */
  optionalPermissions?: readonly Permission[];
  /** Starts its background work, and gives its controllers by the names of their queues. */
  start(context: Context): Record<string, Controller<Stored>>;
  /** Its next step for an object, with what the back end would say to that step now. */
  explain?: { [Kind in keyof Explained]?: (view: ClusterView, object: Explained[Kind]) => Promise<Finding[]> };
}
