import * as z from "zod/mini";
import { volumeAttributes } from "../../access/table.ts";
import type { BackendType } from "../../backends/backend-type.ts";
import type { Call, Volume } from "../../backends/backend.ts";
import { invalid } from "../../base/failure.ts";
import type { KeyedMutex } from "../../base/keyed-mutex.ts";
import { formatQuantity } from "../../base/quantity.ts";
import { clean, excerpt } from "../../base/text.ts";
import { Capability, isReaderOnly, Range, Text, TextMap } from "../requests.ts";
import { constant, handler, volumeHandler, type Service } from "../transport/handlers.ts";
import { Refusal } from "../transport/status.ts";
import { formatVolumeId, parseVolumeId } from "../volume-id.ts";
import { publishVolume, unpublishVolume } from "./attachments.ts";
import { Paged, pageOf } from "./pages.ts";
import { Provisioner } from "./provisioner.ts";
import { ContentSource, snapshotCalls, sourceOf } from "./snapshots.ts";
import { existingVolume, isWellFormed, notFound, type Storage } from "./storage.ts";
import { checkCapabilities, isMultiNode, ownerOf, parseVolumeParameters, sizeWithin } from "./volume-request.ts";

const Capabilities = z.array(Capability).check(z.minLength(1, "is missing"));
const Create = z.object({
  name: Text,
  volumeCapabilities: Capabilities,
  capacityRange: z._default(Range, { requiredBytes: 0, limitBytes: 0 }),
  parameters: TextMap,
  volumeContentSource: z.optional(ContentSource),
  accessibilityRequirements: z.optional(z.object({ requisite: z.optional(z.array(z.unknown())) })),
});
const Delete = z.object({ volumeId: Text });
const Publish = z.object({ volumeId: Text, nodeId: Text, volumeCapability: Capability });
const Unpublish = z.object({ volumeId: Text, nodeId: z.optional(z.string()) });
const Validate = z.object({ volumeId: Text, volumeCapabilities: Capabilities });
const Expand = z.object({ volumeId: Text, capacityRange: Range });

const CALLS = ["CREATE_DELETE_VOLUME", "PUBLISH_UNPUBLISH_VOLUME", "LIST_VOLUMES", "EXPAND_VOLUME"];
const SNAPSHOT_CALLS = ["CREATE_DELETE_SNAPSHOT", "LIST_SNAPSHOTS", "CLONE_VOLUME"];

export function controllerService(storage: Storage, mutex: KeyedMutex): Service<"csi.v1.Controller"> {
  const { backendType, backend, tag } = storage;
  const { attacher } = backend;
  const provisioner = new Provisioner(backend, tag);
  const calls = [...CALLS, ...(backend.snapshots ? SNAPSHOT_CALLS : [])];
  return {
    ...snapshotCalls(storage, provisioner, mutex),
    ControllerGetCapabilities: constant({ capabilities: calls.map((type) => ({ rpc: { type } })) }),
    CreateVolume: handler(Create, (request, call) => create(storage, provisioner, mutex, request, call)),
    DeleteVolume: volumeHandler(mutex, Delete, async ({ volumeId }, call) => {
      const parsed = parseVolumeId(volumeId);
      if (isWellFormed(storage, parsed.id)) await provisioner.remove(parsed, call);
    }),
    ControllerExpandVolume: volumeHandler(mutex, Expand, async ({ volumeId, capacityRange }, call) => {
      const volume = await existingVolume(storage, parseVolumeId(volumeId).id, call);
      const isLargeEnough = volume.bytes >= capacityRange.requiredBytes;
      const grown = isLargeEnough
        ? volume
        : await provisioner.grow(volume, sizeWithin(capacityRange, backendType), call);
      return { capacityBytes: grown.bytes, nodeExpansionRequired: backendType.access.nodeExpansion !== undefined };
    }),
    ControllerPublishVolume: volumeHandler(mutex, Publish, async ({ volumeId, nodeId, volumeCapability }, call) => {
      requireSupported(backendType, [volumeCapability]);
      const { id } = parseVolumeId(volumeId);
      if (!isWellFormed(storage, id)) throw notFound(id);
      const target = { id, nodeId, isShared: isMultiNode(volumeCapability) };
      return { publishContext: await publishVolume(storage, target, call) };
    }),
    ControllerUnpublishVolume: volumeHandler(mutex, Unpublish, async ({ volumeId, nodeId }, call) => {
      const volume = parseVolumeId(volumeId);
      if (attacher && isWellFormed(storage, volume.id))
        await unpublishVolume(attacher, volume, clean(nodeId ?? ""), call);
    }),
    ValidateVolumeCapabilities: handler(Validate, async ({ volumeId, volumeCapabilities }, call) => {
      await existingVolume(storage, parseVolumeId(volumeId).id, call);
      const objection = checkCapabilities(backendType, volumeCapabilities);
      return objection ? { message: `${objection.message}. ${objection.fix}` } : { confirmed: { volumeCapabilities } };
    }),
    ListVolumes: handler(Paged, (request, call) => {
      const list = async (): Promise<Volume[]> =>
        (await backend.volumes.list(call)).items.filter(({ owner }) => owner?.tag === tag);
      return pageOf(request, list, (volume) => ({ volume: describe(storage, volume) }));
    }),
  };
}

function requireSupported(backendType: BackendType, capabilities: readonly Capability[]): void {
  const failure = checkCapabilities(backendType, capabilities);
  if (failure) throw failure;
}

function requireFillable({ access }: BackendType, capabilities: readonly Capability[]): void {
  const isOnlyForReaders = capabilities.every((one) => one.mount && isMultiNode(one) && isReaderOnly(one));
  if (access.isSharedFileSystem || !isOnlyForReaders) return;
  throw invalid(
    "a new, empty disk that is only for readers could never be formatted or filled",
    "Add a single-node writer's capability, or give it a snapshot or a volume as its source.",
  );
}

function describe({ backendType, tag }: Storage, volume: Volume, context: Record<string, string> = {}): object {
  const attributes = volumeAttributes(backendType.name, volume.access);
  const volumeContext = { ...attributes, ...context, ...(volume.gid ? { gid: String(volume.gid) } : {}) };
  return { volumeId: formatVolumeId(volume, tag), capacityBytes: volume.bytes, volumeContext };
}

async function create(
  storage: Storage,
  provisioner: Provisioner,
  mutex: KeyedMutex,
  request: z.infer<typeof Create>,
  call: Call,
): Promise<object> {
  const { backendType, connection, tag } = storage;
  const { name, capacityRange: range } = request;
  requireSupported(backendType, request.volumeCapabilities);
  const { scope, settings, gidRange, context } = parseVolumeParameters(backendType, connection, request.parameters);
  const contentSource = request.volumeContentSource;
  if (request.accessibilityRequirements?.requisite?.length) {
    throw invalid(
      "the request requires a topology, and this plugin reports none for its nodes",
      "Remove the required topologies, and name the volume's place in its parameters.",
    );
  }
  if (!contentSource) requireFillable(backendType, request.volumeCapabilities);
  const source = contentSource && (await sourceOf(storage, contentSource, call));
  // A request with a source must never be answered with an earlier volume of that name, which holds something else.
  const owner = source ? ownerOf(tag, scope, name, source.id) : ownerOf(tag, scope, name);
  const requiredBytes = range.requiredBytes || (source?.bytes ?? 0);
  const bytes = sizeWithin({ ...range, requiredBytes }, backendType);
  if (source && bytes < source.bytes) {
    const size = formatQuantity(source.bytes);
    throw new Refusal(
      "OUT_OF_RANGE",
      `the source has ${size}, and a copy cannot be smaller`,
      `Ask for at least ${size}.`,
    );
  }
  const spec = {
    owner,
    namespace: scope,
    claim: name,
    bytes,
    source,
    isShared: request.volumeCapabilities.some(isMultiNode),
    settings,
  };

  const volume = await mutex.run(`owner ${owner.uid}`, call.signal, () => provisioner.ensure(spec, gidRange, call));
  if (volume.bytes < range.requiredBytes || volume.bytes > (range.limitBytes || Infinity)) {
    throw new Refusal(
      "ALREADY_EXISTS",
      `volume ${excerpt(name, 128)} already exists in its scope, with ${formatQuantity(volume.bytes)}`,
      "Ask for that size, expand it, or choose another name.",
    );
  }
  return { volume: { ...describe(storage, volume, context), contentSource } };
}
