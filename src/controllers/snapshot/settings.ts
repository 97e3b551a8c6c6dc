import type { SnapshotSettings } from "../../backends/backend.ts";
import { parseSnapshotParameters } from "../../backends/snapshot-class.ts";
import { Failure } from "../../base/failure.ts";
import { tolerate } from "../../kube/errors.ts";
import { SNAPSHOT_CLASSES } from "../../kube/resources.ts";
import type { RawSnapshotClass, SnapshotContent } from "../../records/snapshot.ts";
import type { Context } from "../controller.ts";

/** What a content's VolumeSnapshotClass asks for. It is read afresh, since its parameters can be edited. */
export async function readSettings(
  { client, cluster, leaderGuard }: Context,
  { className }: SnapshotContent,
  backend: string,
): Promise<SnapshotSettings> {
  if (!className) return {};
  const type = cluster.requireBackendType(backend);
  const hasParameters = !(type.snapshots instanceof Failure) && type.snapshots.parameters !== undefined;
  const reading = client.get<RawSnapshotClass>({ resource: SNAPSHOT_CLASSES, name: className }, leaderGuard);
  // A back end that takes no parameters makes the same snapshot whatever the class says.
  const raw = await (hasParameters ? reading : reading.catch(tolerate(403)));
  if (!raw && hasParameters) {
    throw new Failure("NotFound", `VolumeSnapshotClass ${className} does not exist`, {
      fix: "Create it again. Without it Stowage cannot tell whether a snapshot or a backup is wanted.",
    });
  }
  const settings = parseSnapshotParameters(type, raw?.parameters ?? {});
  if (!(settings instanceof Failure)) return settings;
  throw settings.with({ message: `VolumeSnapshotClass ${className}: ${settings.message}` });
}
