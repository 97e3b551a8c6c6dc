// A migration's journal is a ConfigMap that holds both forms of one PV, and says which of them is wanted.
import type { V1ConfigMap } from "@kubernetes/client-node";
import * as z from "zod/mini";
import { invalid } from "../base/failure.ts";
import { parseJson } from "../base/json.ts";
import { digest } from "../base/text.ts";
import type { Names } from "../config/names.ts";
import { keyOf, type Wire } from "../kube/objects.ts";
import { FORMAT, KEYS } from "./keys.ts";
import type { Manifest, Side } from "./migration.ts";

const State = z.object({
  format: z.literal(FORMAT),
  volumeId: z.string(),
  goal: z.enum(["old", "new"]),
  finished: z.boolean(),
});
const SavedVolume = z.looseObject({ metadata: z.looseObject({ name: z.string() }), spec: z.looseObject({}) });

export interface Journal extends Record<Side, Manifest> {
  volumeId: string;
  goal: Side;
  /** No swap is under way, so a missing PV is not the migration's doing, and must not be made again. */
  finished: boolean;
  /** The claim as it was. It is never changed or needed, and is kept for people. */
  claim?: string;
  /** Absent until it is first stored. */
  resourceVersion?: string;
}

export function journalName({ provisioner }: Names, volumeName: string): string {
  return `stowage-migration-${digest(16, provisioner, volumeName)}`;
}

export function journalSelector({ hash }: Names): { labelSelector: string } {
  return { labelSelector: `${KEYS.migration}=${hash}` };
}

export function readJournal({ metadata, data = {} }: Wire<V1ConfigMap>): Journal {
  const state = parseJson(State, data["state.json"]);
  const [old, replacement] = [data["old-pv.json"], data["new-pv.json"]].map((text) => parseJson(SavedVolume, text));
  if (!state || !old || !replacement) {
    throw invalid(
      `the migration journal in ConfigMap ${keyOf(metadata)} cannot be read`,
      "Undo the edit to it. If its PV exists and is as you want it, delete the ConfigMap.",
    );
  }
  return { ...state, old, new: replacement, claim: data["claim.json"], resourceVersion: metadata.resourceVersion };
}

export function buildJournal(names: Names, namespace: string, journal: Journal): V1ConfigMap {
  const { volumeId, goal, finished, resourceVersion, claim } = journal;
  const text = (value: object): string => JSON.stringify(value, undefined, 2);
  const name = journalName(names, journal.old.metadata.name);
  return {
    metadata: { namespace, name, resourceVersion, labels: { [KEYS.migration]: names.hash } },
    data: {
      "state.json": text({ format: FORMAT, volumeId, goal, finished }),
      "old-pv.json": text(journal.old),
      "new-pv.json": text(journal.new),
      ...(claim && { "claim.json": claim }),
    },
  };
}
