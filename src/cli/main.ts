#!/usr/bin/env node
import { CommanderError } from "commander";
import { asFailure } from "../base/failure.ts";
import { runProgram } from "./program.ts";

const BAD_USAGE = 2;

function exitCodeFor(error: unknown): number {
  // The parser has printed its help or its complaint already.
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : BAD_USAGE;
  const failure = asFailure(error);
  console.error(`stowage: ${failure.explanation}`);
  return failure.code === "InvalidInput" ? BAD_USAGE : 1;
}

const exitCode = await runProgram(process.argv.slice(2)).catch(exitCodeFor);
// Pooled sockets would keep the process alive, but a pipe must be drained before it exits.
process.stdout.write("", () => process.exit(exitCode));
