import fc from "fast-check";
import { expect, test } from "vitest";
import { formatQuantity, parseQuantity } from "../../src/base/quantity.ts";

test.each([
  ["1Gi", 2 ** 30],
  ["1G", 1e9],
  ["1e9", 1e9],
  ["1E", 1e18],
  ["1.1G", 1_100_000_000],
  ["1.5Gi", 1_610_612_736],
  [".5Ki", 512],
  ["100Mi", 104_857_600],
  ["1288490188800m", 1_288_490_189],
  ["1m", 1],
  ["+3k", 3000],
])("%s is %d bytes", (quantity, bytes) => expect(parseQuantity(quantity)).toBe(bytes));

test.each(["", "Gi", "1gi", "1GB", "-1Gi", "1 Gi", "1e999999", "."])("%j is not a quantity", (text) =>
  expect(parseQuantity(text)).toBeUndefined(),
);

test("a size survives being written and read", () => {
  const sizes = fc.tuple(fc.nat(2 ** 20), fc.nat(3)).map(([count, power]) => count * 1024 ** power);
  fc.assert(
    fc.property(sizes, (bytes) => parseQuantity(formatQuantity(bytes)) === bytes),
    { seed: 1 },
  );
  expect([2 ** 31, 1536 * 2 ** 20, 1000].map(formatQuantity)).toEqual(["2Gi", "1536Mi", "1000"]);
});
