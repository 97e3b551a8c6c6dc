export const say = (text) => console.log(`\n# ${text}`);

/** Gives a function that runs a kubectl or stowage command, and prints it with its output. */
export const showing = (rig) => async (command) => {
  const [program, ...args] = command.split(" ");
  const { stdout, stderr } = await (program === "stowage" ? rig.cli(args) : rig.shell(command));
  console.log(`$ ${command}\n${(stderr + stdout).trimEnd()}`);
};
