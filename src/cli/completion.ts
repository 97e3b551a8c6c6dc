// The script is written out from the parser's own commands and flags, so a Tab starts no process.
import { Argument, type Command } from "commander";

const HELP = `Completes commands, flags and their fixed values. Add this to ~/.bashrc, or to ~/.zshrc after compinit:

  source <(stowage completion bash)`;

export function define(command: Command): void {
  command.description(HELP).addArgument(new Argument("<SHELL>").choices(["bash", "zsh"]));
}

export async function main({ args: [shell], parent }: Command): Promise<number> {
  const commands = (parent?.commands ?? []).filter((command) => command.summary());
  const names = commands.map((command) => command.name());
  const script = [
    ...(shell === "zsh" ? ["autoload -U +X bashcompinit && bashcompinit"] : []),
    "_stowage() {",
    "  local offered=",
    '  case "$COMP_CWORD ${COMP_WORDS[1]} ${COMP_WORDS[COMP_CWORD-1]}" in',
    branch('"1 "*', [...names, "help"]),
    branch('"2 help help"', names),
    ...commands.flatMap(branchesOf),
    "  esac",
    '  COMPREPLY=($(compgen -W "$offered" -- "${COMP_WORDS[COMP_CWORD]}"))',
    "}",
    "complete -o default -F _stowage stowage",
  ];
  console.log(script.join("\n"));
  return 0;
}

function branchesOf(command: Command): string[] {
  const options = command.createHelp().visibleOptions(command);
  const values = options
    .filter(({ required }) => required)
    .map(({ short, long, argChoices = [] }) => {
      const patterns = [short, long].filter(Boolean).map((flag) => `*" ${command.name()} ${flag}"`);
      return branch(patterns.join("|"), argChoices);
    });
  const words = command.registeredArguments.flatMap(({ argChoices = [] }) => argChoices);
  return [...values, branch(`*" ${command.name()} "*`, [...words, ...options.flatMap(({ long }) => long ?? [])])];
}

function branch(pattern: string, words: readonly string[]): string {
  return `    ${pattern}) offered="${words.join(" ")}" ;;`;
}
