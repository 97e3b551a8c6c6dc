import { allow } from "../../cluster/permissions.ts";
import { CLAIMS, PVS } from "../../kube/resources.ts";
import type { Feature } from "../feature.ts";
import { ProvisionController } from "./controller.ts";
import { claimSteps } from "./explain.ts";
import { NameMismatchController } from "./name-mismatch.ts";
import { cloneSources, restoreSources, SourceController } from "./source-protection.ts";

export const PROVISION: Feature = {
  permissions: () => [...allow("patch", { resource: CLAIMS }), ...allow("create", { resource: PVS })],
  start: (context) => ({
    claims: new ProvisionController(context),
    mismatches: new NameMismatchController(context),
    "clone-sources": new SourceController(context, cloneSources(context.cluster)),
    "restore-sources": new SourceController(context, restoreSources(context.cluster)),
  }),
  explain: { claim: claimSteps },
};
