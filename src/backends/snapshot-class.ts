import { Failure, invalid, onlyFailure } from "../base/failure.ts";
import { excerpt, nearest } from "../base/text.ts";
import type { BackendType } from "./backend-type.ts";
import type { SnapshotSettings } from "./backend.ts";
import { CSI_PREFIX } from "./shared/csi-keys.ts";
import { isSpellingOf, Parameters, RECREATE_CLASS } from "./shared/parameters.ts";

/** Checks the parameters of a VolumeSnapshotClass, or of a snapshot under Nomad. */
export function parseSnapshotParameters(
  { name: backend, snapshots }: BackendType,
  typed: Readonly<Record<string, string>>,
): SnapshotSettings | Failure {
  if (snapshots instanceof Failure) return snapshots;
  const parameters = new Parameters(typed);
  const known = snapshots.parameters?.names ?? [];
  // The sidecars' own keys name Secrets, and a snapshot is always taken with its volume's.
  const unknown = parameters.names.find((name) => !isSpellingOf(name, known) && !name.startsWith(CSI_PREFIX));
  if (unknown) {
    const meant = nearest(unknown, known);
    const taken = known.length > 0 ? `they take ${known.join(", ")}` : "they take none";
    return invalid(
      `parameter "${excerpt(unknown, 80)}" is not known to snapshots of the ${backend} back end`,
      meant ? `The nearest valid parameter is ${meant}.` : `Remove it; ${taken}.`,
    );
  }
  try {
    return snapshots.parameters?.parse(parameters) ?? {};
  } catch (error) {
    const failure = onlyFailure(error);
    return failure.with({ fix: failure.fix.replace(RECREATE_CLASS, "").trim() });
  }
}
