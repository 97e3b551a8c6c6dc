import { isAbsolute, resolve } from "node:path";
import * as z from "zod/mini";
import type { Call } from "../../backends/backend.ts";
import { Failure, invalid } from "../../base/failure.ts";
import type { KeyedMutex } from "../../base/keyed-mutex.ts";
import { clean, excerpt } from "../../base/text.ts";
import { unbind } from "../../host/mounts.ts";
import { canonical } from "../../host/paths.ts";
import { Range, Text } from "../requests.ts";
import { constant, handler, volumeHandler, type Service } from "../transport/handlers.ts";
import { Refusal } from "../transport/status.ts";
import type { AttachLimit } from "./attach-limit.ts";
import { withDisk, type DiskSettings } from "./disk-source.ts";
import { glusterSource } from "./gluster-source.ts";
import { expand, health, locate, statistics, type MountedVolume } from "./mounted-volume.ts";
import { publish } from "./publishing.ts";
import { Described, type Source } from "./source.ts";
import { stage, unstage } from "./staging.ts";

const Path = z
  .string()
  .check(
    z.refine(
      (path) => isAbsolute(path) && resolve(path) !== "/" && !path.includes("\0") && path.length < 4000,
      "is not an absolute path below /",
    ),
  );
const Stage = z.extend(Described, { stagingTargetPath: Path });
const Publish = z.extend(Described, {
  targetPath: Path,
  stagingTargetPath: z.optional(Path),
  readonly: z.optional(z.boolean()),
});
const Unstage = z.object({ volumeId: Text, stagingTargetPath: Path });
const Unpublish = z.object({ volumeId: Text, targetPath: Path });
const Located = z.object({ volumeId: Text, volumePath: z.string().check(z.minLength(1, "is missing")) });
const Expand = z.extend(Located, { capacityRange: z.optional(Range) });
const Health = z.object({
  volumeId: Text,
  volumePublishPath: z.optional(z.string()),
  stagingTargetPath: z.optional(z.string()),
});

const CALLS = [
  "STAGE_UNSTAGE_VOLUME",
  "GET_VOLUME_STATS",
  "EXPAND_VOLUME",
  // CSI 1.14 has replaced it with GET_VOLUME_HEALTH, but kubelets before 1.37 know only this one.
  "VOLUME_CONDITION",
  "SINGLE_NODE_MULTI_WRITER",
];

interface NodeSettings extends DiskSettings {
  nodeId: string;
}

export function nodeService(settings: NodeSettings, mutex: KeyedMutex, limit: AttachLimit): Service<"csi.v1.Node"> {
  const { nodeId, deviceWaitMs: waitMs } = settings;
  // Only kubelet asks for a volume's health, and older CSI clients reject a capability that they do not know.
  const calls = settings.registrationSocket ? [...CALLS, "GET_VOLUME_HEALTH"] : CALLS;
  const withSource = (request: Described, { signal }: Call, work: (source: Source) => Promise<void>): Promise<void> => {
    const shared = glusterSource(request);
    return shared ? work(shared) : withDisk(request, settings, signal, work);
  };
  return {
    NodeGetCapabilities: constant({ capabilities: calls.map((type) => ({ rpc: { type } })) }),
    NodeGetInfo: async () => ({ nodeId, maxVolumesPerNode: (await limit.read()) || undefined }),
    NodeStageVolume: volumeHandler(mutex, Stage, async (request, call) => {
      const [folder, uid] = [await canonical(request.stagingTargetPath), uidOf(request.volumeContext)];
      await withSource(request, call, (source) => stage(source, folder, call, uid));
    }),
    NodeUnstageVolume: volumeHandler(mutex, Unstage, async (request) =>
      unstage(await canonical(request.stagingTargetPath)),
    ),
    NodePublishVolume: volumeHandler(mutex, Publish, async (request, call) => {
      if (!request.stagingTargetPath) {
        throw new Refusal("FAILED_PRECONDITION", "staging_target_path is missing", "Stage the volume first.");
      }
      const [staging, target] = [await canonical(request.stagingTargetPath), await canonical(request.targetPath)];
      const exclusive = request.volumeCapability.accessMode.mode === "SINGLE_NODE_SINGLE_WRITER";
      await withSource(request, call, (source) => {
        const readOnly = Boolean(request.readonly) || source.readOnly;
        return publish(source, { staging, target, readOnly, exclusive }, call);
      });
    }),
    NodeUnpublishVolume: volumeHandler(mutex, Unpublish, async (request) =>
      unbind(await canonical(request.targetPath)),
    ),
    NodeGetVolumeStats: handler(Located, async (request) => statistics(await located(request))),
    NodeGetVolumeHealth: handler(Health, async ({ volumeId, volumePublishPath, stagingTargetPath }) => {
      // Kubelet also asks about a volume that it has failed to mount, of which nothing is known here.
      const found = (await mountedOn(volumeId, volumePublishPath)) ?? (await mountedOn(volumeId, stagingTargetPath));
      return { volumeHealth: { volumeId, healthStatuses: found ? await health(found) : [] } };
    }),
    NodeExpandVolume: volumeHandler(mutex, Expand, async (request, { signal }) =>
      expand(await located(request), request.capacityRange?.requiredBytes ?? 0, { waitMs, signal }),
    ),
  };
}

/** Nomad has no fsGroup, and most of its tasks do not run as root, so a volume can name its user. */
function uidOf(context: Record<string, string>): string {
  const uid = clean(context.uid ?? "");
  if (/^\d{0,10}$/.test(uid)) return uid;
  throw invalid(`volume attribute uid is "${excerpt(uid, 40)}"`, "Set it to a numeric user id.");
}

async function mountedOn(volumeId: string, path = ""): Promise<MountedVolume | undefined> {
  return z.safeParse(Path, path).success ? locate(volumeId, await canonical(path)) : undefined;
}

async function located({ volumeId, volumePath }: z.infer<typeof Located>): Promise<MountedVolume> {
  const found = await mountedOn(volumeId, volumePath);
  if (found) return found;
  throw new Failure("NotFound", `the volume is not mounted at ${excerpt(volumePath)}`, {
    fix: "Use the path at which it is staged or published.",
  });
}
