import { allow } from "../../cluster/permissions.ts";
import { CLAIMS } from "../../kube/resources.ts";
import type { Feature } from "../feature.ts";
import { ResizeController } from "./controller.ts";
import { expansionSteps } from "./explain.ts";

export const RESIZE: Feature = {
  permissions: () => allow("patch", { resource: CLAIMS, subresource: "status" }),
  start: (context) => ({ expansions: new ResizeController(context) }),
  explain: { claim: expansionSteps },
};
