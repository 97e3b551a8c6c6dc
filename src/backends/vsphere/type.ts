import { DISK } from "../../access/disk.ts";
import { SINGLE_NODE_MODES } from "../../access/modes.ts";
import { MIB } from "../../base/quantity.ts";
import type { BackendContext, BackendType } from "../backend-type.ts";
import { loadOnFirstUse } from "../shared/connector.ts";
import { DEFAULT_FS_TYPE } from "../shared/disks.ts";
import {
  CONNECTION_PARAMETERS,
  OWN_PARAMETERS,
  PARAMETERS,
  parseParameters,
  readEndpoint,
  type Settings,
} from "./class-parameters.ts";
import { CONFIG_KEY, VARIABLES, vcentersIn } from "./connection.ts";
import { parseId, parseSnapshotId } from "./identity.ts";
import { CSI_DRIVER, IN_TREE_PLUGIN, readLegacyPV } from "./legacy-pvs.ts";
import { REPLACED_DRIVER } from "./replaced-driver.ts";

export function vsphereTypes(context: BackendContext): BackendType[] {
  const type: BackendType<Settings> = {
    name: "vsphere",
    parameters: PARAMETERS,
    impliedBy: OWN_PARAMETERS,
    connectionParameters: CONNECTION_PARAMETERS,
    secretKeys: [CONFIG_KEY],
    replaces: { csiDriver: CSI_DRIVER, inTreePlugin: IN_TREE_PLUGIN },
    replacedDriver: REPLACED_DRIVER,
    variables: VARIABLES,
    access: DISK,
    accessModes: { Filesystem: SINGLE_NODE_MODES, Block: SINGLE_NODE_MODES },
    sizeUnit: MIB,
    defaultFsType: DEFAULT_FS_TYPE,
    holdsMarks: true,
    snapshots: { dependOnSource: true, parseId: parseSnapshotId },
    attribute: { parameter: "storagePolicyName", override: (settings, policy) => ({ ...settings, policy }) },
    parseId,
    readLegacyPV,
    readEndpoint,
    serversIn: vcentersIn,
    forInTreeClass: (settings) => ({ ...settings, isInTree: true }),
    parseParameters,
    ...loadOnFirstUse(async () => (await import("./connector.ts")).createConnector(context)),
  };
  return [type];
}
