// What ControllerPublishVolume and ControllerUnpublishVolume do.
import type { Attacher, Backend, Call } from "../../backends/backend.ts";
import { asFailure, Failure } from "../../base/failure.ts";
import { clean, excerpt, isUuid } from "../../base/text.ts";
import { notFound } from "./storage.ts";

const SERVER_LOOKUP_MS = 5_000;

export async function attach(attacher: Attacher, id: string, nodeId: string, call: Call): Promise<void> {
  // A node that is no VM goes by its host name, which the engine is never asked about.
  const machine = isUuid(nodeId) ? await attacher.machine(nodeId.toLowerCase(), call) : undefined;
  if (!machine) {
    throw new Failure("NotFound", `the engine has no VM with the id ${excerpt(nodeId, 80)}`, {
      fix: "Run the workload on an oVirt VM, or set NODE_ID on that node's plugin to its VM's id.",
    });
  }
  // Readers and writers may follow each other on one attachment, so it is the node's mounts that are read-only.
  await attacher.attach(id, machine.id, { ...call, readOnly: false });
}

export async function detach(attacher: Attacher, id: string, nodeId: string | undefined, call: Call): Promise<void> {
  const machineId = clean(nodeId ?? "").toLowerCase();
  if (machineId) return isUuid(machineId) ? attacher.detach(id, machineId, call) : undefined;
  // CSI means every node by this, but nothing here tells a node from somebody else's VM.
  const [holder] = (await attacher.holders(id, call)) ?? [];
  if (!holder) return;
  throw new Failure("InUse", `disk ${id} is attached to VM ${excerpt(holder.name, 80)}`, {
    fix: `If that VM is a node, unpublish with the node id ${holder.id}.`,
  });
}

/**
 * A Gluster volume's attributes as they are now. Its servers may have changed, and Nomad has none on record for a
 * volume that was registered rather than created. Mounting needs no Heketi, so without it the recorded ones serve.
 */
export async function attributesOf(backend: Backend, id: string, call: Call): Promise<CsiAccess["attributes"]> {
  const lookup = new AbortController();
  const timer = setTimeout(() => lookup.abort(), SERVER_LOOKUP_MS);
  let volume;
  try {
    volume = await backend.inspect(id, { signal: AbortSignal.any([call.signal, lookup.signal]) });
  } catch (error) {
    call.progress?.(`Using the volume's recorded servers: ${asFailure(error).message}`);
    return {};
  } finally {
    clearTimeout(timer);
  }
  if (volume?.access.kind !== "csi") throw notFound(id);
  return volume.access.attributes;
}
