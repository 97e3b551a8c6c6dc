import { allow } from "../../cluster/permissions.ts";
import { CAPACITIES } from "../../kube/resources.ts";
import type { Feature } from "../feature.ts";
import { CapacityController } from "./controller.ts";

export const CAPACITY: Feature = {
  isEnabled: ({ storageCapacity = false }) => storageCapacity,
  permissions: (namespace) => allow("list create patch delete", { resource: CAPACITIES, namespace }),
  start: (context) => ({ capacity: new CapacityController(context) }),
};
