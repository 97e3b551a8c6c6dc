// What a stage or a publish asks for, as it is found on this node.
import * as z from "zod/mini";
import type { AccessMethod } from "../../access/access.ts";
import { parseMountOptions } from "../../access/mount-options.ts";
import type { Call } from "../../backends/backend.ts";
import { EXCLUSIVE } from "../../base/publish-context.ts";
import type { Mount } from "../../host/mount-table.ts";
import { Capability, isReaderOnly, objectionToMounting, Text, TextMap } from "../requests.ts";
import { Refusal } from "../transport/status.ts";

export const Described = z.object({
  volumeId: Text,
  volumeCapability: Capability,
  volumeContext: TextMap,
  publishContext: TextMap,
});
export type Described = z.infer<typeof Described>;

export interface Source {
  readOnly: boolean;
  /** It is handed out as a device, with no file system mounted. */
  isRaw: boolean;
  /** Whether a mount shows this volume, in the form asked for. */
  shows(mount: Mount): Promise<boolean>;
  /** Whether a mount is of a device that has gone. A disk that is unplugged while mounted comes back as another. */
  showsFormerDevice(mount: Mount): Promise<boolean>;
  /** Whether its contents prove that it has never been staged. */
  wasNeverStaged(): Promise<boolean>;
  /** Mounts it at the staging path. With `isMounted`, a mount that works is there already. */
  mount(path: string, isMounted: boolean): Promise<void>;
  /** Finishes the staging mount, each time that the volume is staged or published. */
  afterMount(staged: Mount, isFresh: boolean, call: Call): Promise<void>;
}

/** The mount options of a request that some node could meet. */
export function mountTermsOf(
  { volumeCapability: capability, publishContext }: Described,
  access: AccessMethod,
): { options: readonly string[]; readOnly: boolean } {
  const objection = objectionToMounting(capability, access, EXCLUSIVE in publishContext);
  if (objection) throw new Refusal("FAILED_PRECONDITION", objection.cause, objection.fix);
  const options = parseMountOptions(capability.mount?.mountFlags ?? []);
  return { options, readOnly: isReaderOnly(capability) || options.findLast((one) => /^r[ow]$/.test(one)) === "ro" };
}
