import { expect, test } from "vitest";
import { mayShareDisk } from "../../src/access/modes.ts";
import { checkModes } from "../../src/backends/backend-type.ts";
import { createBackendTypes } from "../../src/backends/table.ts";

const cinder = createBackendTypes({ observe() {} }).find(({ name }) => name === "cinder");

test("a raw Cinder claim may have readers, unless it also has a mode that promises one writer", () => {
  expect(checkModes(cinder, "Block", ["ReadOnlyMany"])).toBeUndefined();
  expect(checkModes(cinder, "Block", ["ReadOnlyMany", "ReadWriteOnce", "ReadWriteMany"])).toBeUndefined();
  expect(checkModes(cinder, "Block", ["ReadOnlyMany", "ReadWriteOnce"]).message).toContain("several nodes write");
});

test.each([
  [["ReadOnlyMany"], "Block", true],
  [["ReadOnlyMany", "ReadWriteOnce"], "Filesystem", true],
  [["ReadWriteOnce", "ReadWriteMany"], "Block", true],
  [["ReadWriteOnce", "ReadOnlyMany"], "Block", false],
  [["ReadWriteOnce", "ReadWriteMany"], "Filesystem", false],
])("a disk with %j and volumeMode %s may be on several nodes: %s", (accessModes, volumeMode, expected) => {
  expect(mayShareDisk(accessModes, volumeMode)).toBe(expected);
});
