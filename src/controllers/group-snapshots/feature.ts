import { allow } from "../../cluster/permissions.ts";
import { GROUP_CONTENTS } from "../../kube/resources.ts";
import type { Feature } from "../feature.ts";
import { GroupSnapshotController } from "./controller.ts";

export const GROUP_SNAPSHOT: Feature = {
  optionalPermissions: [
    ...allow("list watch patch", { resource: GROUP_CONTENTS }),
    ...allow("patch", { resource: GROUP_CONTENTS, subresource: "status" }),
  ],
  start: (context) => ({ "group-snapshots": new GroupSnapshotController(context) }),
};
