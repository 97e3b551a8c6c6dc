import { DISK } from "../../access/disk.ts";
import { SINGLE_NODE_MODES } from "../../access/modes.ts";
import { MIB } from "../../base/quantity.ts";
import type { BackendContext, BackendType } from "../backend-type.ts";
import { loadOnFirstUse } from "../shared/connector.ts";
import { DEFAULT_FS_TYPE, SECRET_PARAMETERS } from "../shared/disks.ts";
import { OWN_PARAMETERS, PARAMETERS, parseParameters, type Settings } from "./class-parameters.ts";
import { CONFIG_KEY, VARIABLES } from "./connection.ts";
import { parseId, parseSnapshotId } from "./identity.ts";
import { CSI_DRIVER, IN_TREE_PLUGIN, readLegacyPV } from "./legacy-pvs.ts";

export function vsphereTypes(context: BackendContext): BackendType[] {
  const type: BackendType<Settings> = {
    name: "vsphere",
    parameters: PARAMETERS,
    impliedBy: OWN_PARAMETERS,
    connectionParameters: SECRET_PARAMETERS,
    secretKeys: [CONFIG_KEY],
    replaces: { csiDriver: CSI_DRIVER, inTreePlugin: IN_TREE_PLUGIN },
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
    parseParameters,
    ...loadOnFirstUse(async () => (await import("./connector.ts")).createConnector(context)),
  };
  return [type];
}
