// Runs a Dockerfile with no container engine and no registry. Each stage is an overlay on this machine's own root,
// which stands in for the base image, and is mounted only inside the command that uses it.
import { cpSync, mkdirSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { ROOT } from "../support/build.ts";
import { newFolder, read, succeed, userEnvironment } from "./tools.ts";

const IMAGE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

const ENTER = `cd "$0"
mount -t overlay overlay -o lowerdir=/,upperdir=changes,workdir=work root
mount --rbind /proc root/proc
mount --rbind /dev root/dev
for file in /etc/hosts /etc/resolv.conf; do cat "$file" > file; rm -f "root$file"; cat file > "root$file"; done
[ "$1" = rw ] || mount -o remount,bind,ro root
shift
exec chroot "$@"`;

const meaningfulLines = (text) =>
  text
    .replaceAll("\\\n", " ")
    .split("\n")
    .filter((line) => /^[^#\s]/.test(line));

export const instructions = () => meaningfulLines(read("Dockerfile")).map((line) => /^(\w+) (.*)/.exec(line).slice(1));

class Stage {
  folder = newFolder();
  workdir = "/";
  user = "0:0";

  constructor() {
    for (const part of ["changes", "work", "root"]) mkdirSync(join(this.folder, part));
  }

  /** Where a file that this stage has made is kept. */
  path(inside) {
    return join(this.folder, "changes", resolve(this.workdir, inside));
  }

  /** The program and arguments that run `command` in this stage. */
  command(command, access = "ro") {
    const inside = [`--userspec=${this.user}`, "root", "env", "-C", this.workdir, ...command];
    return ["unshare", "--mount", "sh", "-ec", ENTER, this.folder, access, ...inside];
  }

  run(command, access) {
    const [program, ...args] = this.command(command, access);
    const env = { ...userEnvironment(), npm_config_prefer_offline: "true" };
    return succeed(program, args, { env: { ...env, PATH: `${IMAGE_PATH}:${env.PATH}` } });
  }
}

/** .dockerignore leaves out everything, and then lists what to keep. */
function buildContext() {
  const [first, ...kept] = meaningfulLines(read(".dockerignore"));
  if (first !== "*" || kept.some((line) => !line.startsWith("!"))) throw new Error(".dockerignore is no allow list");
  const folder = newFolder();
  for (const line of kept) cpSync(join(ROOT, line.slice(1)), join(folder, line.slice(1)), { recursive: true });
  return folder;
}

/** Resolves with the last stage. An instruction that is not modelled here is an error. */
export async function buildImage() {
  const context = buildContext();
  const stages = {};
  let stage;
  const steps = {
    ARG() {},
    FROM: (text) => (stage = stages[text.split(" AS ")[1]] = new Stage()),
    WORKDIR: (text) => mkdirSync(stage.path((stage.workdir = text)), { recursive: true }),
    RUN: (text) => stage.run(["sh", "-c", text], "rw"),
    ENV(text) {
      if (text !== `PATH=${IMAGE_PATH}`) throw new Error(`ENV ${text} is not modelled`);
    },
    COPY(text) {
      // A whole stage, copied onto scratch, is that stage.
      const [, whole] = /^--from=(\w+) \/ \/$/.exec(text) ?? [];
      if (whole) return void (stage = stages[whole]);
      const [, from, paths] = /^(?:--from=(\w+) )?(.*)/.exec(text);
      const sources = paths.split(" ");
      const target = sources.pop();
      for (const source of sources) {
        const place = stage.path(target.endsWith("/") ? target + basename(source) : target);
        cpSync(from ? stages[from].path(source) : join(context, source), place, { recursive: true });
      }
    },
    USER: (text) => (stage.user = text),
    EXPOSE() {},
    ENTRYPOINT: (text) => (stage.entrypoint = JSON.parse(text)),
    CMD: (text) => (stage.args = JSON.parse(text)),
  };
  for (const [instruction, text] of instructions()) await steps[instruction](text);
  return stage;
}
