import { invalid, type Failure } from "../base/failure.ts";
import { nearest } from "../base/text.ts";

export function unknownName(kind: string, key: string, known: Iterable<{ key: string }>): Failure {
  const keys = Array.from(known, (one) => one.key);
  const meant = nearest(key, keys);
  const fix = meant ? `Check the name; the nearest is ${meant}.` : "Check the name.";
  return invalid(`there is no ${kind} ${key}`, fix);
}
