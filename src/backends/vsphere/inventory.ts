import { Datastores } from "./datastores.ts";
import { Disks } from "./disks.ts";
import { Policies } from "./policies.ts";
import { Reconfigurer } from "./reconfigure.ts";
import { Tags } from "./tags.ts";
import { Tasks } from "./tasks.ts";
import { TemporarySnapshots } from "./temporary-snapshots.ts";
import type { Vcenter } from "./vcenter.ts";
import { Vms } from "./vms.ts";

/** What one login reads and changes in a vCenter. Each part shares its reads among all who use it. */
export interface Inventory {
  vcenter: Vcenter;
  tasks: Tasks;
  datastores: Datastores;
  policies: Policies;
  disks: Disks;
  vms: Vms;
  tags: Tags;
  reconfigurer: Reconfigurer;
  temporarySnapshots: TemporarySnapshots;
}

export function inventoryOf(vcenter: Vcenter): Inventory {
  const [tasks, datastores, vms] = [new Tasks(vcenter), new Datastores(vcenter), new Vms(vcenter)];
  const disks = new Disks(vcenter, datastores);
  return {
    vcenter,
    tasks,
    datastores,
    policies: new Policies(vcenter),
    disks,
    vms,
    tags: new Tags(vcenter),
    reconfigurer: new Reconfigurer(vms, tasks),
    temporarySnapshots: new TemporarySnapshots(disks, tasks),
  };
}
