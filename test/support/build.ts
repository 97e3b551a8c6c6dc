// The builds that tests run: this checkout's, and those of earlier commits from the repository's own history.
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { CACHE, installAlone } from "./components.ts";

export const ROOT = join(import.meta.dirname, "../..");

export const commitId = (name) =>
  execFileSync("git", ["rev-parse", "--verify", `${name}^{commit}`], { cwd: ROOT, encoding: "utf8" }).trim();

/** A folder with the files of the commit with that full id, built. */
export function releasedCheckout(commit) {
  const folder = join(CACHE, `stowage-${commit}`);
  const script = `
    repository=$1 commit=$2 folder=$3
    [ -e "$folder" ] && exit
    rm -rf "$folder.building"; mkdir "$folder.building"; cd "$folder.building"
    git -C "$repository" archive "$commit" | tar -x
    npm ci --ignore-scripts --no-audit; node scripts/build.js; rm -r node_modules
    mv "$folder.building" "$folder"`;
  if (!existsSync(folder)) installAlone(script, [ROOT, commit, folder]);
  return folder;
}

const { AGAINST_COMMIT } = process.env;
/** The built command, which tests run as a real process. AGAINST_COMMIT puts that commit's build in its place. */
export const STOWAGE = join(AGAINST_COMMIT ? releasedCheckout(commitId(AGAINST_COMMIT)) : ROOT, "dist/stowage.js");

export function setup() {
  execFileSync(process.execPath, ["scripts/build.js"], { cwd: ROOT, stdio: "inherit" });
}
