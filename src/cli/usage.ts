import { parseArgs, type ParseArgsConfig } from "node:util";
import { Failure, invalid, messageOf } from "../base/failure.ts";

/** Bad flags and bad configuration, which exit 2. */
export function isUsageError(error: unknown): boolean {
  return error instanceof Failure && error.code === "InvalidInput";
}

export function parseFlags<T extends ParseArgsConfig>(command: string, config: T): ReturnType<typeof parseArgs<T>> {
  try {
    return parseArgs(config);
  } catch (error) {
    throw invalid(messageOf(error), `See "stowage ${command} --help".`);
  }
}
