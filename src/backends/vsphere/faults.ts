// Turns vCenter's faults into a cause and a fix.
import * as z from "zod/mini";
import { Failure, type FailureCode, type Outcome } from "../../base/failure.ts";
import { many } from "./shapes.ts";

export const VCENTER = "vCenter";
export const CHECK_ADDRESS = "Check the VirtualCenter name and port in csi-vsphere.conf, and any proxy in between.";
const SEE_TASKS = "vCenter's task console and vpxd.log have the details.";

const MethodFault = z.object({
  $type: z.optional(z.string()),
  faultMessage: many(z.object({ message: z.optional(z.string()) })),
  privilegeId: z.optional(z.string()),
});

/** A fault in the form in which a task or a property carries it. */
export const LocalizedFault = z.object({ fault: MethodFault, localizedMessage: z.optional(z.string()) });
export type LocalizedFault = z.infer<typeof LocalizedFault>;

const SoapFault = z.object({ faultstring: z.optional(z.string()), detail: z.optional(z.unknown()) });

/** Converts a reply's `Fault` element to the form in which tasks carry faults. */
export function readSoapFault(fields: unknown): LocalizedFault {
  const { faultstring, detail } = SoapFault.safeParse(fields).data ?? {};
  const [name = "", content] = Object.entries(typeof detail === "object" ? (detail ?? {}) : {})[0] ?? [];
  const fault = MethodFault.safeParse(content).data ?? { faultMessage: [] };
  return { fault: { ...fault, $type: fault.$type ?? name.replace(/Fault$/, "") }, localizedMessage: faultstring };
}

const MEANINGS: readonly (readonly [RegExp, FailureCode, string])[] = [
  [/^NoPermission$/, "Permission", "Give the Secret's user the privileges that docs/vsphere.md lists."],
  [/^(NoDiskSpace|InsufficientStorageSpace)$/, "NoSpace", "Free or add space on the datastore."],
  [/^(TaskInProgress|ConcurrentAccess)$/, "Busy", "Stowage tries again once the other task has ended."],
  [/^(FileLocked|ResourceInUse)$/, "InUse", "Find the VM or the backup that has the disk open, and detach it there."],
  [/^(Host(Not|Comm)|Inaccessible)/, "Refused", "Reconnect the host or the datastore in vCenter."],
  [/^(InvalidRequest|MethodNotFound)$/, "Refused", "Stowage needs a vCenter of version 7.0 Update 3 or later."],
];

/** A refusal in vCenter's own terms. */
export class Fault extends Failure {
  /** Such as `NotFound`. */
  readonly type: string;

  /** `what` is a clause such as "vCenter refused Login". `quote` keeps secrets out of vCenter's text. */
  constructor(what: string, localized: LocalizedFault, quote: (text: string) => string, outcome?: Outcome) {
    const { $type: type = "", faultMessage, privilegeId } = localized.fault;
    const [, code = "Refused", fix = SEE_TASKS] = MEANINGS.find(([pattern]) => pattern.test(type)) ?? [];
    const needed = code === "Permission" && privilegeId ? `It needs ${privilegeId}.` : "";
    const words = [localized.localizedMessage, ...faultMessage.map(({ message }) => message), needed].join(" ");
    super(code, `${what}: ${quote(`${words} (${type || "no fault type"})`)}`, { fix, outcome });
    this.type = type;
  }
}

/** For `.catch()`: makes those faults `undefined`. */
export function ignoring(...types: readonly string[]): (error: unknown) => undefined {
  return (error) => {
    if (error instanceof Fault && types.includes(error.type)) return undefined;
    throw error;
  };
}
