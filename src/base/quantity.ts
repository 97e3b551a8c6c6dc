export const MIB = 2 ** 20;
export const GIB = 2 ** 30;

const BINARY_UNITS = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const POWERS_OF_TEN: Record<string, number> = { n: -9, u: -6, m: -3, k: 3, M: 6, G: 9, T: 12, P: 15, E: 18 };
const QUANTITY = /^\+?(?=\.?\d)(\d*)\.?(\d*)(?:([KMGTPE]i)|([numkMGTPE])|[eE]([+-]?\d{1,2}))?$/;

/** A Kubernetes quantity in bytes, rounded up. It is worked out in integers, since 1.1 × 10⁹ is inexact in floats. */
export function parseQuantity(quantity: string): number | undefined {
  const match = QUANTITY.exec(quantity);
  if (!match) return undefined;
  const [, whole = "", fraction = "", binaryUnit = "", decimalUnit = "", exponent = "0"] = match;
  const powerOfTen = (POWERS_OF_TEN[decimalUnit] ?? Number(exponent)) - fraction.length;
  const digits = BigInt(whole + fraction) * 1024n ** BigInt(BINARY_UNITS.indexOf(binaryUnit));
  const scale = 10n ** BigInt(Math.abs(powerOfTen));
  return Number(powerOfTen >= 0 ? digits * scale : (digits + scale - 1n) / scale);
}

/** The exact size in the largest binary unit that divides it. */
export function formatQuantity(bytes: number): string {
  const power = BINARY_UNITS.findLastIndex((_, index) => bytes >= 1024 ** index && bytes % 1024 ** index === 0);
  return power < 0 ? String(bytes) : `${bytes / 1024 ** power}${BINARY_UNITS[power]}`;
}
