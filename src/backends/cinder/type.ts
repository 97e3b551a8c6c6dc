import { DISK } from "../../access/disk.ts";
import { READER, SINGLE_NODE_MODES } from "../../access/modes.ts";
import { GIB } from "../../base/quantity.ts";
import { parseUuid } from "../../base/text.ts";
import type { BackendContext, BackendType } from "../backend-type.ts";
import { loadOnFirstUse } from "../shared/connector.ts";
import { DEFAULT_FS_TYPE } from "../shared/disks.ts";
import {
  CONNECTION_PARAMETERS,
  HINT_ANNOTATIONS,
  PARAMETERS,
  parseParameters,
  readEndpoint,
  SNAPSHOT_PARAMETERS,
  type Settings,
} from "./class-parameters.ts";
import { CSI_DRIVER, IN_TREE_PLUGIN, readLegacyPV, ZONE_LABEL } from "./legacy-pvs.ts";
import { REPLACED_DRIVER } from "./replaced-driver.ts";
import { VARIABLES } from "./variables.ts";

export function cinderTypes(context: BackendContext): BackendType[] {
  const type: BackendType<Settings> = {
    name: "cinder",
    parameters: PARAMETERS,
    impliedBy: ["type", "availability", "cloud"],
    connectionParameters: CONNECTION_PARAMETERS,
    secretKeys: ["cloud.conf"],
    replaces: { csiDriver: CSI_DRIVER, inTreePlugin: IN_TREE_PLUGIN },
    inTreeZoneLabel: ZONE_LABEL,
    replacedDriver: REPLACED_DRIVER,
    variables: VARIABLES,
    access: DISK,
    accessModes: {
      Filesystem: [...SINGLE_NODE_MODES, READER],
      Block: [...SINGLE_NODE_MODES, READER, "ReadWriteMany"],
    },
    sizeUnit: GIB,
    defaultFsType: DEFAULT_FS_TYPE,
    holdsMarks: true,
    snapshots: { dependOnSource: true, parseId: parseUuid, parameters: SNAPSHOT_PARAMETERS },
    claimAnnotations: Object.values(HINT_ANNOTATIONS),
    loginSelector: "cloud",
    attribute: { parameter: "type", override: (settings, type) => ({ ...settings, type }) },
    parseId: parseUuid,
    readLegacyPV,
    readEndpoint,
    parseParameters,
    ...loadOnFirstUse(async () => (await import("./connector.ts")).createConnector(context)),
  };
  return [type];
}
