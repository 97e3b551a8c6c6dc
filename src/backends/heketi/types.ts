import { invalid } from "../../base/failure.ts";
import type { BackendContext, BackendType } from "../backend-type.ts";
import { loadOnFirstUse } from "../shared/connector.ts";
import { blockClass } from "./block.ts";
import { fileClass } from "./file.ts";
import type { CommonSettings } from "./kind.ts";

export function heketiTypes(context: BackendContext): BackendType[] {
  const { open } = loadOnFirstUse(async () => (await import("./connector.ts")).createConnector(context));
  const snapshots = invalid(
    "Heketi has no snapshots, and its clone can leave the source hidden for good, so Stowage uses neither",
    "Copy the files with a pod that mounts both claims, or back them up with a file-level tool such as Velero's.",
  );
  const block: BackendType<CommonSettings> = {
    ...blockClass,
    snapshots,
    open: async (...login) => (await open(...login)).block,
  };
  const file: BackendType<CommonSettings> = {
    ...fileClass,
    snapshots,
    open: async (...login) => (await open(...login)).file,
  };
  return [block, file];
}
