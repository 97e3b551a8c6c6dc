import { allow } from "../../cluster/permissions.ts";
import { ATTACHMENTS } from "../../kube/resources.ts";
import type { Feature } from "../feature.ts";
import { AttachmentCheck } from "./check.ts";
import { AttachController } from "./controller.ts";
import { attachmentSteps, strayDisks } from "./explain.ts";
import { LeftDiskController } from "./left-disks.ts";

export const ATTACH: Feature = {
  permissions: () => [
    ...allow("patch", { resource: ATTACHMENTS }),
    ...allow("patch", { resource: ATTACHMENTS, subresource: "status" }),
  ],
  start(context) {
    new AttachmentCheck(context).start();
    return { attachments: new AttachController(context), "left-disks": new LeftDiskController(context) };
  },
  explain: { attachment: attachmentSteps, pv: strayDisks },
};
