import { expect, test } from "vitest";
import { stillBusy } from "../../../src/backends/cinder/statuses.ts";

const fixFor = (status, attachedTo) => stillBusy({ id: "1", status, attachedTo, unchangedForMs: 0 }).ifStuck.fix;

test.each(["backing-up", "restoring-backup", "retyping", "maintenance", "uploading", "awaiting-transfer"])(
  "nobody is told to reset a volume that is %s",
  (status) => expect(fixFor(status, ["server"])).not.toContain("--state"),
);

test.each([
  [["server"], "in-use"],
  [[], "available"],
])("a stuck volume that is attached to %j is reset to %s", (attachedTo, state) => {
  expect(fixFor("extending", attachedTo)).toContain(`--state ${state} 1`);
});
