// npm runs this before it packs or links the package, and so for an install from a git URL.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, realpathSync, unlinkSync } from "node:fs";
import { join } from "node:path";

const { npm_config_global_prefix: prefix = "", npm_execpath: npm, _PACOTE_NO_PREPARE_: inGitClone } = process.env;

// For `npm install -g GIT_URL`, npm runs a second `npm install` in a temporary clone, which inherits -g by mistake.
// That one installs no build tools, and it links the clone where the package is about to be unpacked, so that the
// package would vanish with the clone. Both are mended here. Meanwhile npm must not unpack dependencies into that
// place: it waits for a package that has bundleDependencies, which is why package.json lists a small one.
if (!existsSync("node_modules/esbuild")) {
  const undoInherited = ["--global=false", "--location=project", "--force=false", "--include=dev"];
  const quick = ["--ignore-scripts", "--prefer-offline", "--no-audit"];
  execFileSync(process.execPath, [npm, "ci", ...undoInherited, ...quick], { stdio: "inherit" });
}
const installed = join(prefix, "lib/node_modules/stowage");
if (inGitClone && existsSync(installed) && realpathSync(installed) === realpathSync(".")) {
  unlinkSync(installed);
  mkdirSync(installed);
}

await import("./build.js");
