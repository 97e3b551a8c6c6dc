import { allow } from "../../cluster/permissions.ts";
import { NODES } from "../../kube/resources.ts";
import type { Feature } from "../feature.ts";
import { FailoverController } from "./controller.ts";

export const FAILOVER: Feature = {
  isEnabled: ({ failover = false }) => failover,
  permissions: () => allow("patch", { resource: NODES }),
  start: (context) => ({ nodes: new FailoverController(context) }),
};
