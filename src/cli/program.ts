import { Command } from "commander";
import manifest from "../../package.json" with { type: "json" };

interface CommandModule {
  /** Adds the arguments, flags and help. */
  define(command: Command): void;
  /** Takes the parsed command, and resolves with the exit code. */
  main(command: Command): Promise<number>;
}

// Each command is loaded on demand, so that `--help` and the node service never load a cluster client.
const COMMANDS: Record<string, { summary?: string; load(): Promise<CommandModule> }> = {
  run: { summary: "Run the controller (the default)", load: () => import("./run.ts") },
  node: { summary: "Mount volumes on this machine, for kubelet or Nomad", load: () => import("./node.ts") },
  csi: { summary: "Serve volumes to Nomad, as a CSI controller with no Kubernetes", load: () => import("./csi.ts") },
  list: { summary: "Print one row per volume", load: () => import("./list.ts") },
  doctor: { summary: "Check a deployment, with a fix for each failure", load: () => import("./doctor.ts") },
  explain: { summary: "Say why a claim is as it is, and what happens next", load: () => import("./explain.ts") },
  audit: { summary: "Compare the back ends with the cluster", load: () => import("./audit.ts") },
  import: { summary: "Give an existing volume a PV and a claim", load: () => import("./import.ts") },
  move: { summary: "Move a claim's data to a volume of another class", load: () => import("./move.ts") },
  undelete: { summary: "Give a deleted claim its volume again", load: () => import("./undelete.ts") },
  purge: { summary: "Destroy the kept volume of a deleted claim now", load: () => import("./purge.ts") },
  migrate: { summary: "Take over the PVs of legacy provisioners and drivers", load: () => import("./migrate.ts") },
  "hand-back": {
    summary: "Give everything back to the replaced driver, or uninstall",
    load: () => import("./hand-back.ts"),
  },
  completion: { summary: "Print the completion script for bash or zsh", load: () => import("./completion.ts") },
  copy: { load: () => import("./copy.ts") },
};

/** Resolves with the exit code. Help and bad usage are thrown, as a `CommanderError`. */
export async function runProgram(typed: readonly string[]): Promise<number> {
  const args = normalized(typed);
  const program = new Command("stowage")
    .description("Stowage provisions Gluster (Heketi), oVirt, Cinder and vSphere volumes for Kubernetes and Nomad.")
    .usage("[COMMAND] [FLAGS]")
    .version(manifest.version, "--version", "print the version")
    .helpOption("-h, --help", "print this help")
    .helpCommand("help [COMMAND]", "List a command's flags and variables")
    .configureHelp({ subcommandTerm: (command) => command.name() })
    .configureOutput({ outputError: (text, write) => write(text.replace(/^error:/, "stowage:")) })
    .enablePositionalOptions()
    .exitOverride();

  let exitCode = 0;
  for (const [name, { summary, load }] of Object.entries(COMMANDS)) {
    const command = program
      .command(name, { hidden: !summary })
      .summary(summary ?? "")
      .showHelpAfterError(`See "stowage help ${name}".`);
    if (args[0] !== "completion" && args[0] !== name) continue;
    const { define, main } = await load();
    define(command.action(async () => void (exitCode = await main(command))));
  }
  await program.showHelpAfterError('See "stowage help".').parseAsync(args, { from: "user" });
  return exitCode;
}

/** The spellings of Go programs, which the legacy provisioner's Deployments and kubectl's users bring along. */
function normalized(typed: readonly string[]): string[] {
  const [first = "run", ...rest] = typed.flatMap((arg) =>
    /^-[no]=/.test(arg) ? [arg.slice(0, 2), arg.slice(3)] : arg.replace(/^-(id|master|kubeconfig|help)(?==|$)/, "--$1"),
  );
  if (/^-?-?version$/.test(first)) return ["--version"];
  if (/^(-h|--help)$/.test(first)) return ["--help"];
  if (first.startsWith("-")) return ["run", first, ...rest];
  if (first.toLowerCase() !== "help") return [first.toLowerCase(), ...rest];
  // As `COMMAND --help`, a command that does not exist would get the general help and no suggestion.
  const topic = rest.find((arg) => !/^(-|help$)/.test(arg))?.toLowerCase();
  if (!topic) return ["--help"];
  return Object.hasOwn(COMMANDS, topic) ? [topic, "--help"] : [topic];
}
