import { allow } from "../../cluster/permissions.ts";
import { NODES } from "../../kube/resources.ts";
import type { Feature } from "../feature.ts";
import { Zones } from "./controller.ts";

export const ZONES: Feature = {
  // Labels can be set through a Node's status, which gives no way to taint or cordon it.
  permissions: () => allow("patch", { resource: NODES, subresource: "status" }),
  start: (context) => ({ zones: context.shared(Zones) }),
};
