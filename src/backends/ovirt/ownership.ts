import type { Call, CurrentOwner } from "../backend.ts";
import type { Engine } from "./engine.ts";
import { withCurrentOwner } from "./identity.ts";
import { AGAIN, whileLocked } from "./locks.ts";
import { requireDisk } from "./resources.ts";

export function setOwner(engine: Engine, id: string, owner: CurrentOwner | undefined, call: Call): Promise<void> {
  return whileLocked(`unlock disk ${id}`, call, async () => {
    const disk = await requireDisk(engine, id, call);
    if (disk.status === "locked") return AGAIN;
    const body = { description: withCurrentOwner(id, disk.description, owner) };
    await engine.change({ method: "PUT", route: "/disks/:id", ids: [id], body }, call);
    return undefined;
  });
}
