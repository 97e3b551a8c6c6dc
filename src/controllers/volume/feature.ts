import { allow } from "../../cluster/permissions.ts";
import { PVS, SECRETS } from "../../kube/resources.ts";
import type { Feature } from "../feature.ts";
import { BindingController } from "./bindings.ts";
import { VolumeController } from "./controller.ts";
import { volumeSteps } from "./explain.ts";
import { KeepTermsController } from "./keep-terms.ts";

export const VOLUME: Feature = {
  permissions: (namespace) => [
    ...allow("delete", { resource: PVS }),
    ...allow("get create delete", { resource: SECRETS, namespace }),
  ],
  start: (context) => ({
    volumes: new VolumeController(context),
    bindings: new BindingController(context),
    "keep-terms": new KeepTermsController(context),
  }),
  explain: { pv: volumeSteps },
};
