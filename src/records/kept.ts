// What a PV records so that its volume can outlast its claim, and the claim can be made again.
import * as z from "zod/mini";
import { parseJson } from "../base/json.ts";
import type { Edit, Wire } from "../kube/objects.ts";
import { FORMAT, KEYS } from "./keys.ts";

/** A tenant chooses these texts, and must not be able to fill the PV's own room for annotations. */
const MOST_SAVED_CHARACTERS = 16_384;
/** Kubernetes and provisioners write these about one claim's binding, so they are untrue of its successor. */
const BINDING_ANNOTATION = /^(?:(?:pv|volume|volume\.beta|volume\.alpha)\.kubernetes\.io|stowage\.internal)\//;

const Texts = z.optional(z.record(z.string(), z.string()));
const ClaimMetadata = z.object({ labels: Texts, annotations: Texts });
const KeepTerms = z.object({ format: z.literal(FORMAT), seconds: z.number(), claim: z.optional(z.string()) });
const Kept = z.object({
  format: z.literal(FORMAT),
  claimUid: z.string(),
  since: z.iso.datetime(),
  until: z.iso.datetime(),
});

export type ClaimMetadata = z.infer<typeof ClaimMetadata>;

/** Noted while the PV is bound, because the claim, and often the class, are gone by the time that it is released. */
export interface KeepTerms {
  seconds: number;
  /** `ClaimMetadata`, as JSON. */
  claim?: string;
}

/** The time for which the volume of one deleted claim is kept, in epoch milliseconds. */
export interface Kept {
  claimUid: string;
  since: number;
  until: number;
}

export function withoutBindingAnnotations(annotations: Readonly<Record<string, string>> = {}): Record<string, string> {
  return Object.fromEntries(Object.entries(annotations).filter(([key]) => !BINDING_ANNOTATION.test(key)));
}

/** A claim's labels and annotations as JSON, or its labels alone if both are too long. */
export function savedMetadataOf({ metadata: { labels, annotations: all } }: Wire): string | undefined {
  const annotations = withoutBindingAnnotations(all);
  if (!labels && Object.keys(annotations).length === 0) return undefined;
  const whole = JSON.stringify({ labels, annotations });
  const text = whole.length > MOST_SAVED_CHARACTERS ? JSON.stringify({ labels }) : whole;
  return text.length > MOST_SAVED_CHARACTERS ? undefined : text;
}

export function readSavedMetadata(terms: KeepTerms | undefined): ClaimMetadata {
  return parseJson(ClaimMetadata, terms?.claim) ?? {};
}

export function readKeepTerms(annotations: Readonly<Record<string, string>>): KeepTerms | undefined {
  return parseJson(KeepTerms, annotations[KEYS.keepTerms]);
}

export function readKept(annotations: Readonly<Record<string, string>>): Kept | undefined {
  const kept = parseJson(Kept, annotations[KEYS.kept]);
  return kept && { claimUid: kept.claimUid, since: Date.parse(kept.since), until: Date.parse(kept.until) };
}

/** For a bound PV, on which the notes of an earlier delete no longer apply. */
export function noteKeepTerms(terms: KeepTerms | undefined): Edit {
  const text = terms ? JSON.stringify({ format: FORMAT, ...terms }) : null;
  return { annotations: { [KEYS.keepTerms]: text, [KEYS.kept]: null, [KEYS.deleting]: null } };
}

export function recordKept({ claimUid, since, until }: Kept): { annotations: Record<string, string> } {
  const times = { since: new Date(since).toISOString(), until: new Date(until).toISOString() };
  return { annotations: { [KEYS.kept]: JSON.stringify({ format: FORMAT, claimUid, ...times }) } };
}

/** The end is set to the epoch, so that it has passed on the controller's clock too. */
export function endKeeping(claimUid: string, kept: Kept | undefined): Edit {
  return recordKept({ claimUid, since: kept?.since ?? Date.now(), until: 0 });
}
