import type { Catalog } from "./catalog.ts";
import type { JobRunner } from "./jobs.ts";
import type { CommonSettings, Kind } from "./kind.ts";
import type { Operations } from "./operations.ts";
import type { Session } from "./session.ts";
import type { Topology } from "./topology.ts";

/** Everything needed to work on one kind of volume at one Heketi. */
export interface Connection<Settings extends CommonSettings = CommonSettings> {
  kind: Kind<Settings>;
  jobs: JobRunner;
  session: Session;
  insecure: boolean;
  operations: Operations;
  topology: Topology;
  catalog: Catalog;
}
