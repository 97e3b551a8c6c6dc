import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "./support/build.ts";

const SOURCE = join(ROOT, "src");
const files = readdirSync(SOURCE, { recursive: true }).filter((file) => file.endsWith(".ts"));
const matching = (pattern) => files.filter((file) => pattern.test(readFileSync(join(SOURCE, file), "utf8")));

test("only backends/ and access/ ask which kind of volume they have", () => {
  const askers = matching(/(?:[=!]==|case) (?:"(?:disk|iscsi|gluster)"|(?:DISK|ISCSI|GLUSTER)\b)/);
  expect(askers).toContain("access/chap.ts");
  expect(askers.filter((file) => !/^(backends|access)\//.test(file))).toEqual([]);
});

test("only the table names a feature", () => {
  expect(matching(/from "[./\w]*\w\/feature\.ts"/)).toEqual(["controllers/table.ts"]);
});
