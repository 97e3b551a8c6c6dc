// Attaches and detaches through Nova. Both wait until the volume and the server are ready, send one request, and then
// check its result.
import { Failure } from "../../base/failure.ts";
import type { Attacher, AttachmentCall, AttachOptions, Call, Machine } from "../backend.ts";
import type { HttpReply } from "../shared/http.ts";
import { Pending, waitFor } from "../shared/polling.ts";
import { explained } from "../shared/progress.ts";
import type { Cloud } from "./cloud.ts";
import { clearLeftovers, describeHolders, readHolds, type Holder, type Holds } from "./holds.ts";
import { requireSameProject } from "./remove.ts";
import { isRefusal } from "./replies.ts";
import { inServersTurn } from "./server-turns.ts";
import { objectionOf, serverIdsOf, type Server } from "./servers.ts";
import { missingVolume, type CinderVolume } from "./volumes.ts";
import { broken, forgetInNova, isBroken, stillBusy, TIMING, waitWhile } from "./statuses.ts";

/** Nova waits a minute for a host that does not answer, and then undoes the attach. This leaves time for its reply. */
const ATTACH_TIMEOUT_MS = 90_000;
const ATTACHMENTS = "/servers/:id/os-volume_attachments";
const DONE = "done";

/** The state of an attachment: as wanted, still changing, or ready for a request about this server. */
type Finding = typeof DONE | Pending | Server;

/** A volume and its holders, as one look found them. */
type Look = Holds & { volume: CinderVolume };

export function createAttacher(cloud: Cloud): Attacher {
  const looks = new WeakMap<readonly Machine[], Look>();
  async function lookAt(volumeId: string, call: Call): Promise<Look | undefined> {
    const volume = await cloud.volumes.get(volumeId, call);
    return volume && { volume, ...(await readHolds(cloud, volume, call)) };
  }
  /** The look that gave the caller its holders serves once more, and every later one is new. */
  async function nextLook(volumeId: string, call: AttachmentCall): Promise<Look | undefined> {
    const { holders = [] } = call;
    const earlier = looks.get(holders);
    looks.delete(holders);
    return earlier ?? lookAt(volumeId, call);
  }
  return {
    machineIdsOf: serverIdsOf,
    machine: (id, call) => cloud.servers.find(id, call),
    machines: (call) => cloud.servers.list(call),
    wasDeleted: ({ machineId }, call) => cloud.servers.wasDeleted(machineId, call),
    requireGone: (volume, call) => requireSameProject(cloud, "volume", volume, call),
    async holders(volumeId, call) {
      const look = await lookAt(volumeId, call);
      if (look) looks.set(look.holders, look);
      return look?.holders;
    },
    async attach(volumeId, serverId, call) {
      const find = async (): Promise<Finding> => {
        const look = await nextLook(volumeId, call);
        if (!look) throw missingVolume(volumeId);
        return judgeAttach(cloud, look, serverId, call);
      };
      await reach(call, find, (server) => sendAttach(cloud, volumeId, server, call));
      // The node finds the disk by its serial, which is the volume's id. Nova's `device` is only a guess.
      return {};
    },
    detach(volumeId, serverId, call) {
      const find = async (): Promise<Finding> => {
        const look = await nextLook(volumeId, call);
        return look ? judgeDetach(cloud, look, serverId, call) : DONE;
      };
      return reach(call, find, (server) => sendDetach(cloud, volumeId, server, call));
    },
  };
}

async function reach(
  call: AttachmentCall,
  find: () => Promise<Finding>,
  send: (server: Server) => Promise<void>,
): Promise<void> {
  const server = await waitFor(call, TIMING, find);
  if (server === DONE) return;
  try {
    await send(server);
  } catch (error) {
    // Nova answers nearly every conflict with the same 400. Reading the state again gives a better cause, or shows that
    // the work is done.
    if (!isRefusal(error, 400, 404, 409) || (await waitFor(call, TIMING, find)) !== DONE) throw error;
  }
}

async function judgeAttach(
  cloud: Cloud,
  { volume, holders, leftovers }: Look,
  serverId: string,
  call: AttachmentCall & AttachOptions,
): Promise<Finding> {
  const here = holders.find(({ id }) => id === serverId);
  if (here?.isListed && volume.attachedTo.includes(serverId) && volume.status !== "detaching") return DONE;
  if (isBroken(volume)) throw broken(volume);
  if (leftovers.length > 0) return clearLeftovers(cloud, volume, leftovers, call, () => call.confirm());
  if (here && !here.isListed) throw unknownToNova(volume, here);

  const others = holders.filter((holder) => holder !== here);
  const mayShare = volume.isMultiattach && call.isShared;
  if (others.length > 0 && !mayShare && volume.status !== "detaching") throw heldElsewhere(volume, others, call);
  if (here || (volume.status !== "available" && !(mayShare && volume.status === "in-use"))) {
    return stillBusy(volume, here?.id);
  }

  const server = await cloud.servers.find(serverId, call);
  if (!server) {
    throw new Failure("NotFound", `Nova has no server ${serverId} in this project`, {
      fix: "Check that the node is a server of the Secret's project and region.",
    });
  }
  if (server.volumeIds.includes(volume.id)) return awaitNova(volume, server);
  return objectionOf(server) ?? server;
}

async function sendAttach(cloud: Cloud, volumeId: string, server: Server, call: AttachmentCall): Promise<void> {
  const body = { volumeAttachment: { volumeId } };
  const request = { route: ATTACHMENTS, ids: [server.id], body, timeoutMs: ATTACH_TIMEOUT_MS };
  const send = (): Promise<HttpReply> => {
    const answer = cloud.nova.change({ method: "POST", ...request, guard: () => call.confirm() }, call);
    return explained(call, `Waiting for the compute host of server ${server.name}.`, answer).catch((error: unknown) => {
      throw withNovaHolder(error, volumeId);
    });
  };
  const [accepted, after] = await inServersTurn(server, call, send, () =>
    waitWhile(cloud.volumes, volumeId, ["reserved", "attaching"], call, server.id),
  );
  if (after?.attachedTo.includes(server.id)) return;
  throw await cloud.servers.failedAction(`attach volume ${volumeId} to server ${server.name}`, server, accepted, call);
}

/** Nova can list a volume on a server while Cinder has no record of that. Only its refusal names the server. */
function withNovaHolder(error: unknown, volumeId: string): unknown {
  if (!isRefusal(error, 400)) return error;
  const [, holder] = /attached to instances: ([\da-f-]{36})/.exec(error.message) ?? [];
  const fix =
    holder &&
    `If Cinder keeps showing the volume as available, only Nova still has a record of that attachment. ${forgetInNova(volumeId, holder)}`;
  return fix ? Object.assign(error, { fix }) : error;
}

async function judgeDetach(
  cloud: Cloud,
  { volume, holders }: Look,
  serverId: string,
  call: AttachmentCall,
): Promise<Finding> {
  const here = holders.find(({ id }) => id === serverId);
  if (!here) {
    const server = await cloud.servers.find(serverId, call);
    return server?.volumeIds.includes(volume.id) ? awaitNova(volume, server) : DONE;
  }
  if (!here.server || !here.isListed) {
    if (here.power !== "down") throw unknownToNova(volume, here);
    return clearLeftovers(cloud, volume, here.recordIds, call, () => call.confirm());
  }
  if (isBroken(volume)) throw broken(volume);
  // A shelved server keeps its volumes reserved.
  if (volume.status !== "in-use" && here.status !== "SHELVED_OFFLOADED") return stillBusy(volume, serverId);
  return objectionOf(here.server) ?? here.server;
}

async function sendDetach(cloud: Cloud, volumeId: string, server: Server, call: AttachmentCall): Promise<void> {
  const request = { route: `${ATTACHMENTS}/:id`, ids: [server.id, volumeId], guard: () => call.confirm() };
  const [accepted, after] = await inServersTurn(
    server,
    call,
    () => cloud.nova.change({ method: "DELETE", ...request }, call),
    () => waitWhile(cloud.volumes, volumeId, ["detaching"], call),
  );
  if (after?.attachedTo.includes(server.id)) {
    throw await cloud.servers.failedAction(
      `detach volume ${volumeId} from server ${server.name}`,
      server,
      accepted,
      call,
    );
  }
  // Nova drops the volume from the server after Cinder does, and refuses to attach it elsewhere until then.
  await waitFor(call, TIMING, async () => {
    const isListed = after && (await cloud.servers.find(server.id, call))?.volumeIds.includes(volumeId);
    return isListed ? awaitNova(after, server) : DONE;
  });
}

/**
 * Nova lists the volume and Cinder has no record. That lasts a moment in every change, and for good after a host's
 * timeout.
 */
function awaitNova({ id, unchangedForMs }: CinderVolume, server: Server): Pending {
  const stuck = new Failure("Conflict", `Nova lists volume ${id} on server ${server.name}, but Cinder does not`, {
    fix: forgetInNova(id, server.id),
  });
  return new Pending(`Waiting for Nova and Cinder to agree on volume ${id}.`, stuck, unchangedForMs);
}

function unknownToNova({ id }: CinderVolume, holder: Holder): Failure {
  const message = `Cinder has volume ${id} connected to ${describeHolders([holder])}, but Nova does not list it there`;
  return new Failure("Conflict", message, {
    fix: `The guest may still have the disk. Stop that server, or make sure that it has not and run \`${holder.detachCommand}\`.`,
  });
}

function heldElsewhere({ id }: CinderVolume, holders: readonly Holder[], { isShared }: AttachOptions): Failure {
  const limit = isShared ? ", and its type does not allow multiattach" : "";
  return new Failure("InUse", `volume ${id} is attached to ${describeHolders(holders)}${limit}`, {
    fix: `Once nothing there needs it, detach it: \`${holders[0]?.detachCommand}\`.`,
  });
}
