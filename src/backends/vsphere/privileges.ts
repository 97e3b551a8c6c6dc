// Asks vCenter what the user may do, so that `stowage doctor` finds a missing privilege before a pod does.
import * as z from "zod/mini";
import type { Call, Check } from "../backend.ts";
import { verdict } from "../shared/checks.ts";
import { namesOf } from "./datastores.ts";
import { flag, many, ref } from "./shapes.ts";
import type { Session, Vcenter } from "./vcenter.ts";
import type { Fields, Ref } from "./xml.ts";

/** Each privilege, and what needs it. */
type Needs = Readonly<Record<string, string>>;

export const ON_DATASTORES: Needs = {
  "Datastore.FileManagement": "list, create and delete disks",
  "Datastore.AllocateSpace": "allocate space",
};
export const ON_VMS: Needs = {
  "VirtualMachine.Config.AddExistingDisk": "attach disks",
  "VirtualMachine.Config.RemoveDisk": "detach disks",
  "VirtualMachine.Config.AddRemoveDevice": "add SCSI controllers",
  "VirtualMachine.Config.DiskExtend": "grow attached disks",
  "VirtualMachine.Config.EditDevice": "change attached disks",
};

const EntityPrivilege = z.object({
  entity: ref,
  privAvailability: many(z.object({ privId: z.string(), isGranted: flag })),
});

/** Gives no result if there are no objects. `kind` names them all, after "the". */
export async function checkPrivileges(
  vcenter: Vcenter,
  { objects, kind, needs }: { objects: readonly { ref: Ref; name: string }[]; kind: string; needs: Needs },
  call: Call,
): Promise<Check[]> {
  if (objects.length === 0) return [];
  const [userName, privId] = [vcenter.connection.user, Object.keys(needs)];
  const entities = objects.map((object) => object.ref);
  const fields = (session: Session): Fields => ({ _this: session.authorizationManager, entities, userName, privId });
  const answers = await vcenter.call("HasUserPrivilegeOnEntities", fields, many(EntityPrivilege), call);
  if (answers.length === 0) {
    const fix = "Write user in csi-vsphere.conf with its domain, as in stowage@vsphere.local.";
    return [verdict("rights", false, `vCenter does not tell what ${userName} may do with the ${kind}`, fix)];
  }

  const granted = new Map(
    answers.map(({ entity, privAvailability }) => [
      entity.id,
      privAvailability.filter(({ isGranted }) => isGranted).map((privilege) => privilege.privId),
    ]),
  );
  const lacks = (object: { ref: Ref }, privilege: string): boolean => !granted.get(object.ref.id)?.includes(privilege);
  const missing = privId.filter((privilege) => objects.some((object) => lacks(object, privilege)));
  const affected = objects.filter((object) => missing.some((privilege) => lacks(object, privilege)));
  const detail =
    missing.length === 0
      ? `the user has the privileges that it needs on the ${kind}`
      : `the user may not ${missing.map((privilege) => needs[privilege]).join(" or ")} on ${namesOf(affected)}`;
  return [verdict("rights", missing.length === 0, detail, `Grant it ${missing.join(", ")} there.`)];
}
