import * as z from "zod/mini";
import { Failure, type FailureCode } from "../../base/failure.ts";
import { parseJson } from "../../base/json.ts";
import { strayReply, type HttpReply, type Quote } from "../shared/http-failures.ts";
import { DISCARD } from "./identity.ts";

/** The engine refused because of a lock that will clear by itself. */
export class Locked extends Failure {}

export const ENGINE = "the oVirt engine";
export const SEE_ENGINE_LOG = "See the engine's Events page and engine.log for the cause. Stowage retries by itself.";
export const ENGINE_ADDRESS = { product: ENGINE, address: "ovirt_url in the Secret" };
export const STOP_THE_WORKLOAD =
  "Stop the workload that uses the disk. The copy then starts by itself, and holds the data of that time, not of now.";
const GRANT_ROLES = "Give the Secret's user the StorageAdmin and UserVmManager roles on the data center.";

const LOCK =
  /operation is currently in progress|(disks are|disk is|VM is) locked|is (currently )?being \w+|operation on a Snapshot/i;

/** The engine has no error codes, and uses 400 and 409 for passing and lasting faults alike, so its words decide. */
const KNOWN_FAULTS: readonly (readonly [RegExp, FailureCode, fix: string])[] = [
  [
    /attach Disk Profile/i,
    "Permission",
    "Give the Secret's user the DiskProfileUser role on a disk profile of the domain.",
  ],
  [/discard/i, "Refused", `Remove ${DISCARD} from the disk's description in the engine.`],
  [/not authorized|insufficient permissions/i, "Permission", GRANT_ROLES],
  [/Low disk space/i, "NoSpace", "Free or add space on the storage domain, or ask for less."],
  [/quota/i, "NoSpace", "Give the Secret's user a storage quota with enough room in the data center."],
  [/disk more than|maximum.*size/i, "InvalidInput", "Ask for less, or use a file storage domain."],
  [/Storage Domain's status/i, "Busy", "Activate the storage domain in the engine."],
  [/VM is in .* status/i, "Busy", "Wait until the VM is up or down, or bring it there in the engine."],
  [/in a snapshot|previewing a Snapshot/i, "InUse", "Remove the VM's snapshots that include this disk."],
  [/VirtIO-SCSI is disabled/i, "Refused", "Enable VirtIO-SCSI in the VM's settings, and restart the VM."],
  [/Maximum .* devices/i, "NodeFull", "Run the workload on a VM with fewer disks."],
  [/Data Center does not contain/i, "Refused", "Run the workload on a VM in the storage domain's data center."],
  [/hot-unplug/i, "Refused", "Check that the guest is responsive and no longer uses the disk."],
  [/plugged to non-Down/i, "InUse", STOP_THE_WORKLOAD],
  [/already attached|VMs is not down/i, "InUse", "Detach the disk from the VM that holds it."],
];

const Fault = z.object({ reason: z.optional(z.string()), detail: z.optional(z.string()) });
/** An action, such as a copy, wraps its fault. */
const FaultReply = z.extend(Fault, { fault: z.optional(Fault) });

/** Classifies a reply that is not the expected success. */
export function failureOf(operation: string, reply: HttpReply, quote: Quote): Failure {
  const { status } = reply;
  const stated = status >= 400 ? parseJson(FaultReply, reply.text) : undefined;
  const fault = stated?.fault ?? stated;
  const words = [fault?.reason, fault?.detail?.replace(/^\[(.*)\]$/s, "$1")].filter(Boolean).join(": ");
  if (!words) return strayReply(ENGINE_ADDRESS, operation, reply, quote);

  const message = `the oVirt engine refused ${operation} (HTTP ${status}): ${quote(words)}`;
  if (status === 409 && LOCK.test(words)) {
    return new Locked("Busy", message, { fix: "Wait for the engine's task to end; see its Tasks list." });
  }
  const [, code = "Refused", fix = SEE_ENGINE_LOG] = KNOWN_FAULTS.find(([pattern]) => pattern.test(words)) ?? [];
  return new Failure(code, message, { fix, outcome: status < 500 ? "known" : "unknown-delivered" });
}
