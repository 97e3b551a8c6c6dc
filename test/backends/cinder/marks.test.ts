import { expect, test } from "vitest";
import { metadataOf, restoreDescription, snapshotMarks, volumeMarks } from "../../../src/backends/cinder/identity.ts";
import { newSpec } from "../calls.ts";

const spec = newSpec({});
const { owner } = spec;
const NAME = `pvc-${owner.uid}`;
const plain = metadataOf(spec, undefined, undefined);
const restored = metadataOf(spec, "snapshot", undefined);
const { "stowage.internal/source": _, ...older } = plain;

test.each([
  ["the original", NAME, undefined, plain, { owner }],
  ["a restore", NAME, "snapshot", restored, { owner }],
  ["an earlier release's restore", NAME, "snapshot", older, { owner }],
  ["a renamed volume", "database", undefined, plain, { owner, isRenamed: true }],
  ["a tool's clone", "nightly-1", "original", plain, { copiedMark: owner }],
  ["a tool's clone with the same name", NAME, "original", plain, { copiedMark: owner }],
  ["a tool's clone of an earlier release's volume", "nightly-1", "original", older, { copiedMark: owner }],
  ["a tool's restore of the same snapshot", "nightly-1", "snapshot", restored, { copiedMark: owner }],
  ["a restored backup", NAME, undefined, { ...plain, src_backup_id: "1" }, { copiedMark: owner }],
])("the mark on %s", (_title, name, sourceId, metadata, marks) => {
  expect(volumeMarks({ name, description: "", status: "available", sourceId, metadata })).toEqual(marks);
});

const source = newSpec({});
const inherited = {
  ...metadataOf(source, undefined, undefined),
  "stowage.internal/current-owner": "0badc0de:retained",
};
const finished = { ...metadataOf(spec, "backup", undefined), src_backup_id: "backup" };

test.each([
  ["a running restore", NAME, "creating", { ...inherited, src_backup_id: "older" }, { owner }],
  ["a restore that has its source's metadata", NAME, "available", { ...inherited, src_backup_id: "backup" }, { owner }],
  ["a finished restore", NAME, "available", finished, { owner }],
  ["a tool's restore of its backup", NAME, "available", { ...finished, src_backup_id: "later" }, { copiedMark: owner }],
  ["a look-alike with another name", "other", "available", inherited, { copiedMark: owner }],
])("with a restore's description, the mark on %s", (_title, name, status, metadata, marks) => {
  expect(volumeMarks({ name, description: restoreDescription(owner, "backup"), status, metadata })).toEqual(marks);
});

test("a tool's snapshot with its volume's metadata is not Stowage's", () => {
  expect(snapshotMarks("nightly-1", plain)).toEqual({ copiedMark: owner });
  expect(snapshotMarks(`snapshot-${owner.uid}`, plain)).toEqual({ owner });
});
