import { invalid } from "../base/failure.ts";
import { clean, excerpt } from "../base/text.ts";

export type Environment = Readonly<Record<string, string | undefined>>;

/** A variable's value as it was meant; an empty one counts as unset. */
export function readText(environment: Environment, variable: string): string | undefined {
  return clean(environment[variable] ?? "") || undefined;
}

/** `parse` returns `undefined` for a value that is not what `expected` describes. */
export function readParsed<T>(
  environment: Environment,
  variable: string,
  expected: string,
  parse: (value: string) => T | undefined,
): T | undefined {
  const value = readText(environment, variable);
  if (value === undefined) return undefined;
  const result = parse(value);
  if (result === undefined) throw invalid(`${variable} is "${excerpt(value, 80)}"`, `Set ${variable} to ${expected}.`);
  return result;
}

const LOG_LEVELS = ["trace", "debug", "info", "warn", "error", "fatal", "silent"];

export function readLogLevel(environment: Environment): string {
  const parse = (value: string): string | undefined =>
    LOG_LEVELS.find((level) => level === value.toLowerCase().replace("warning", "warn"));
  return readParsed(environment, "LOG_LEVEL", `one of ${LOG_LEVELS.join(", ")}`, parse) ?? "info";
}
