// A claim's wish to be on the same storage as other volumes, or apart from them.
import { Failure, invalid } from "../../base/failure.ts";
import { clean, excerpt, parseUuid, splitList } from "../../base/text.ts";
import type { Call, VolumeSpec } from "../backend.ts";
import { HINT_ANNOTATIONS } from "./class-parameters.ts";
import type { Cloud } from "./cloud.ts";

const MOST_VOLUMES = 32;

export const HINTS_MAY_CONFLICT = "The claim's affinity annotations may also rule out all storage.";

/** The scheduler hints for a new volume, with each volume by its id. `undefined` if the claim asks for none. */
export async function hintsOf(
  cloud: Cloud,
  { annotations = {} }: VolumeSpec,
  call: Call,
): Promise<Record<string, string[]> | undefined> {
  const hints: Record<string, string[]> = {};
  for (const [hint, key] of Object.entries(HINT_ANNOTATIONS)) {
    const typed = splitList(clean(annotations[key] ?? ""));
    if (typed.length > MOST_VOLUMES)
      throw invalid(`annotation ${key} names ${typed.length} volumes`, `Name at most ${MOST_VOLUMES}.`);
    if (typed.length > 0) hints[hint] = await Promise.all(typed.map((one) => idOf(cloud, key, clean(one), call)));
  }
  return Object.keys(hints).length > 0 ? hints : undefined;
}

async function idOf({ volumes }: Cloud, key: string, typed: string, call: Call): Promise<string> {
  const id = parseUuid(typed);
  if (id && (await volumes.get(id, call))) return id;
  const [only, other] = (await volumes.list({ name: typed }, call)).items.filter(({ name }) => name === typed);
  if (only && !other) return only.id;
  const cause = `annotation ${key} names volume "${excerpt(typed, 80)}", but the project has ${only ? "several" : "none"} by that name`;
  throw new Failure("NotFound", cause, { fix: "Set it to ids or names of Cinder volumes, separated by commas." });
}
