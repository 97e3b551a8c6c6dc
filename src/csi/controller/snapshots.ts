// The snapshot calls, and the source of a new volume.
import * as z from "zod/mini";
import { snapshotsOf } from "../../backends/backend-type.ts";
import type { Call, Snapshot, Source } from "../../backends/backend.ts";
import { isSpellingOf, Parameters } from "../../backends/shared/parameters.ts";
import { secondTaken } from "../../backends/shared/times.ts";
import { parseSnapshotParameters } from "../../backends/snapshot-class.ts";
import { Failure, invalid } from "../../base/failure.ts";
import type { KeyedMutex } from "../../base/keyed-mutex.ts";
import { excerpt } from "../../base/text.ts";
import { Text, TextMap } from "../requests.ts";
import { handler, type Service } from "../transport/handlers.ts";
import { Refusal } from "../transport/status.ts";
import { formatVolumeId, parseVolumeId } from "../volume-id.ts";
import { Paged, pageOf } from "./pages.ts";
import type { Provisioner } from "./provisioner.ts";
import { existingVolume, type Storage } from "./storage.ts";
import { ownerOf } from "./volume-request.ts";

export const ContentSource = z.object({
  snapshot: z.optional(z.object({ snapshotId: Text })),
  volume: z.optional(z.object({ volumeId: Text })),
});
const Create = z.object({ name: Text, sourceVolumeId: Text, parameters: TextMap });
const Delete = z.object({ snapshotId: Text });
const List = z.extend(Paged, { sourceVolumeId: z.optional(z.string()), snapshotId: z.optional(z.string()) });

type Calls = Pick<Service<"csi.v1.Controller">, "CreateSnapshot" | "DeleteSnapshot" | "ListSnapshots">;

export function snapshotCalls(storage: Storage, provisioner: Provisioner, mutex: KeyedMutex): Calls {
  const { backend, tag } = storage;
  const describe = (
    snapshot: Snapshot,
    sourceVolumeId = formatVolumeId({ ...snapshot, id: snapshot.sourceId }, tag),
  ): object => ({
    snapshot: {
      snapshotId: formatVolumeId(snapshot, tag),
      sourceVolumeId,
      sizeBytes: snapshot.bytes,
      creationTime: { seconds: secondTaken(snapshot) },
      readyToUse: !snapshot.fault,
    },
  });
  return {
    CreateSnapshot: handler(Create, async ({ name, sourceVolumeId, parameters }, call) => {
      requireSnapshots(storage);
      const source = await existingVolume(storage, parseVolumeId(sourceVolumeId).id, call);
      const scope = new Parameters(parameters).text("scope")?.toLowerCase() ?? "";
      const rest = Object.entries(parameters).filter(([key]) => !isSpellingOf(key.trim(), "scope"));
      const settings = parseSnapshotParameters(storage.backendType, Object.fromEntries(rest));
      if (settings instanceof Failure) throw settings;
      const owner = ownerOf(tag, scope, name, "snapshot");
      const snapshot = await mutex.run(`owner ${owner.uid}`, call.signal, () =>
        provisioner.ensureSnapshot({ ...settings, owner, source }, call),
      );
      if (snapshot.sourceId === source.id) return describe(snapshot, sourceVolumeId);
      throw new Refusal(
        "ALREADY_EXISTS",
        `snapshot ${excerpt(name, 128)} is of volume ${snapshot.sourceId}`,
        "Choose another name.",
      );
    }),
    DeleteSnapshot: handler(Delete, async ({ snapshotId }, call) => {
      const parsed = parseVolumeId(snapshotId);
      if (requireSnapshots(storage).parseId(parsed.id)) await provisioner.removeSnapshot(parsed, call);
    }),
    ListSnapshots: handler(List, (request, call) => {
      const [id, sourceId] = [request.snapshotId, request.sourceVolumeId].map((text) => text && parseVolumeId(text).id);
      const list = async (): Promise<Snapshot[]> => {
        const all = id ? [await findSnapshot(storage, id, call)] : (await snapshotsOf(backend).list(call)).items;
        return all.filter(
          (one): one is Snapshot => one?.owner?.tag === tag && (!sourceId || one.sourceId === sourceId),
        );
      };
      return pageOf(request, list, (snapshot) => describe(snapshot));
    }),
  };
}

export async function sourceOf(
  storage: Storage,
  { snapshot, volume }: z.infer<typeof ContentSource>,
  call: Call,
): Promise<Source> {
  requireSnapshots(storage);
  if (volume) return { kind: "volume", ...(await existingVolume(storage, parseVolumeId(volume.volumeId).id, call)) };
  if (!snapshot) throw invalid("volume_content_source is empty", "Name a snapshot or a volume in it, or leave it out.");
  const found = await findSnapshot(storage, parseVolumeId(snapshot.snapshotId).id, call);
  if (!found) {
    throw new Failure("NotFound", `the back end has no snapshot ${excerpt(snapshot.snapshotId, 200)}`, {
      fix: "Check the snapshot's id, and that the plugin points at the back end that holds it.",
    });
  }
  if (found.fault) throw found.fault;
  return { kind: "snapshot", ...found };
}

async function findSnapshot(storage: Storage, id: string, call: Call): Promise<Snapshot | undefined> {
  return requireSnapshots(storage).parseId(id) ? snapshotsOf(storage.backend).get(id, call) : undefined;
}

function requireSnapshots({ backendType: { snapshots } }: Storage): { parseId(text: string): string | undefined } {
  if (snapshots instanceof Failure) throw snapshots;
  return snapshots;
}
