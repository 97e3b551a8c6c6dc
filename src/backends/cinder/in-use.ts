// Some of Cinder's storage drivers neither grow nor clone a volume that is attached, and Cinder does not say which.
import { LRUCache } from "lru-cache";
import * as z from "zod/mini";
import { Failure } from "../../base/failure.ts";
import type { Call } from "../backend.ts";
import { isRefusal } from "./replies.ts";
import type { Service } from "./service.ts";
import type { CinderVolume } from "./volumes.ts";

/** The protocols of the drivers that keep a volume as a file, and fail to grow it while a hypervisor has it open. */
const FILE_PROTOCOLS = ["nfs", "quobyte"];
const REMEMBER_FAILURE_MS = 3_600_000;

export const STOP_THE_PODS = "Stop the pods that use the claim. It grows once the volume is detached.";

/** The rest of `connection_info` can hold the storage's own password, and is dropped here. */
const Attachment = z.object({
  attachment: z.object({ connection_info: z.nullish(z.object({ driver_volume_type: z.nullish(z.string()) })) }),
});

/** Whether the volume is attached as a file on a share. A cloud that hides that from members gives false. */
export async function isAttachedAsFile(cinder: Service, volume: CinderVolume, call: Call): Promise<boolean> {
  const [id] = volume.attachmentIds;
  if (!id) return false;
  const reply = await cinder
    .find({ route: "/attachments/:id", ids: [id] }, Attachment, call)
    .catch((error: unknown) => (isRefusal(error, 403) ? undefined : Promise.reject(error)));
  return FILE_PROTOCOLS.includes(reply?.attachment.connection_info?.driver_volume_type?.toLowerCase() ?? "");
}

/** What has failed lately while a volume was attached, so that it is not tried in that state again. */
export class FailuresInUse {
  /** The names of types. One broken volume must not be followed by all the others of a StatefulSet. */
  readonly growths = new LRUCache<string, true>({ max: 1_000, ttl: REMEMBER_FAILURE_MS });
  /** The ids of sources. */
  readonly clones = new LRUCache<string, true>({ max: 1_000, ttl: REMEMBER_FAILURE_MS });
}

export function notClonedInUse(id: string): Failure {
  return new Failure("InUse", `Cinder's file-based storage has failed to clone volume ${id} while it is attached`, {
    fix: "Stop the pods that use the source claim, and the clone is made once it is detached. Or restore a snapshot of it. Cinder reports a lack of room in the same way.",
  });
}
