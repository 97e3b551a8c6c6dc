import { DISK } from "../../access/disk.ts";
import { READER, SINGLE_NODE_MODES } from "../../access/modes.ts";
import { MIB } from "../../base/quantity.ts";
import { parseUuid } from "../../base/text.ts";
import type { BackendContext, BackendType } from "../backend-type.ts";
import { loadOnFirstUse } from "../shared/connector.ts";
import { DEFAULT_FS_TYPE, SECRET_PARAMETERS } from "../shared/disks.ts";
import { PARAMETERS, parseParameters, PLACEMENT, readEndpoint, type Settings } from "./class-parameters.ts";
import { VARIABLES } from "./connection.ts";
import { CSI_DRIVER, readLegacyPV } from "./legacy-pvs.ts";
import { REPLACED_DRIVER } from "./replaced-driver.ts";

export function ovirtTypes(context: BackendContext): BackendType[] {
  const type: BackendType<Settings> = {
    name: "ovirt",
    parameters: PARAMETERS,
    impliedBy: PLACEMENT,
    connectionParameters: SECRET_PARAMETERS,
    secretKeys: ["ovirt_url", "ovirt_username", "ovirt_password"],
    replaces: { csiDriver: CSI_DRIVER, others: /^ovirt-volume-provisioner$/ },
    replacedDriver: REPLACED_DRIVER,
    variables: VARIABLES,
    access: DISK,
    accessModes: { Filesystem: [...SINGLE_NODE_MODES, READER], Block: [...SINGLE_NODE_MODES, READER] },
    sizeUnit: MIB,
    defaultFsType: DEFAULT_FS_TYPE,
    holdsMarks: true,
    snapshots: { dependOnSource: false, parseId: parseUuid },
    attribute: { parameter: "diskProfileName", override: (settings, profile) => ({ ...settings, profile }) },
    parseId: parseUuid,
    readLegacyPV,
    readEndpoint,
    parseParameters,
    ...loadOnFirstUse(async () => (await import("./connector.ts")).createConnector(context)),
  };
  return [type];
}
