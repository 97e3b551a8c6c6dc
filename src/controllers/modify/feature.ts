import { allow } from "../../cluster/permissions.ts";
import { ATTRIBUTES_CLASSES, CLAIMS } from "../../kube/resources.ts";
import type { Feature } from "../feature.ts";
import { ModifyController } from "./controller.ts";
import { modificationSteps } from "./explain.ts";

export const MODIFY: Feature = {
  permissions: () => allow("patch", { resource: CLAIMS, subresource: "status" }),
  optionalPermissions: allow("list watch", { resource: ATTRIBUTES_CLASSES }),
  start: (context) => ({ modifications: new ModifyController(context) }),
  explain: { claim: modificationSteps },
};
