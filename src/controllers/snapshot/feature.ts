import { allow } from "../../cluster/permissions.ts";
import { SNAPSHOT_CLASSES, SNAPSHOT_CONTENTS, SNAPSHOTS } from "../../kube/resources.ts";
import type { Feature } from "../feature.ts";
import { SnapshotController } from "./controller.ts";
import { IscsiSnapshotController } from "./iscsi.ts";

export const SNAPSHOT: Feature = {
  permissions: () => [
    ...allow("list watch patch", { resource: SNAPSHOTS }),
    ...allow("list watch patch", { resource: SNAPSHOT_CONTENTS }),
    ...allow("patch", { resource: SNAPSHOT_CONTENTS, subresource: "status" }),
  ],
  optionalPermissions: allow("get", { resource: SNAPSHOT_CLASSES }),
  start: (context) => ({
    snapshots: new SnapshotController(context),
    "iscsi-snapshots": new IscsiSnapshotController(context),
  }),
};
