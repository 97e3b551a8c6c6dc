import fc from "fast-check";
import { expect, test } from "vitest";
import { readGcfg } from "../../src/backends/shared/gcfg.ts";
import { failureOf } from "./calls.ts";

const valueOf = (line) => readGcfg(`[Global]\n${line}\n`, "the file")[0].values.get("key");

test.each([
  ["key=plain", "plain"],
  ["  KEY  =  two words  ", "two words"],
  ['key = " padded "', " padded "],
  ['key = "a#b;c" # a comment with a "', "a#b;c"],
  ["key = cut ; here", "cut"],
  ['key = half"#"quoted', "half#quoted"],
  [String.raw`key = "q\"b\\t\t"`, 'q"b\\t\t'],
  [String.raw`key = CORP\svc`, String.raw`CORP\svc`],
  [String.raw`key = "CORP\svc"`, String.raw`CORP\svc`],
  ["key = a=b==", "a=b=="],
  ["key = 'single'", "'single'"],
  ["key = one,\\\ntwo", "one,two"],
  ["key =", ""],
  ["key", "true"],
  ["key = first\nkey = last", "last"],
])("reads %j", (line, value) => expect(valueOf(line)).toBe(value));

test("gives back any quoted text", () => {
  const quoted = (text) => `"${text.replace(/["\\]/g, "\\$&")}"`;
  fc.assert(
    fc.property(fc.string(), (text) => valueOf(`key = ${quoted(text)}`) === text),
    { seed: 1 },
  );
});

test("takes a byte order mark, CRLF, comments, any case and repeated sections", () => {
  const text = '\ufeff# top\r\n[GLOBAL] ; c\r\na=1\r\n\r\n[ VirtualCenter "Host.a" ]\r\n\tb=2\r\n[global]\r\nc=3';
  expect(readGcfg(text, "the file").map((one) => [one.name, one.subsection, Object.fromEntries(one.values)])).toEqual([
    ["global", "", { a: "1", c: "3" }],
    ["virtualcenter", "Host.a", { b: "2" }],
  ]);
});

test.each([
  ["password = hunter2", "a setting before any [section] on line 1"],
  ['[Global]\n\npassword = "hunter2', "a quote that is not closed on line 3"],
  ["[Global]\npassword: hunter2", "neither a [section] nor key = value on line 2"],
  ["hunter2".repeat(50_000), "longer than 256 KiB"],
])("refuses a broken file without quoting it (%#)", async (text, cause) => {
  const { explanation } = await failureOf(() => readGcfg(text, "the file"));
  expect(explanation).toContain(cause);
  expect(explanation).not.toContain("hunter2");
});
