import { invalid } from "../base/failure.ts";
import { clean } from "../base/text.ts";

/** Options with which mount(8) would do something other than mount the volume. */
const OTHER_OPERATIONS =
  /^(r?bind|move|remount|loop|offset|sizelimit|u?helper|nofail|volume-id|x-mount\..*|verity\..*|r?(shared|slave|private|unbindable))(=|$)/i;

/** One option an entry, however they were grouped. Commas inside double quotes belong to an SELinux context. */
export function parseMountOptions(typed: readonly string[]): string[] {
  const options = typed.flatMap((entry) => clean(entry).match(/(?:[^,"]|"[^"]*"|")+/g) ?? []).map((one) => one.trim());
  for (const option of options.filter(Boolean)) {
    const name = /^[\w.-]*/.exec(option)?.[0].slice(0, 40);
    if (OTHER_OPERATIONS.test(option)) {
      throw invalid(`mount option ${name} would change what is mounted`, "Remove it from the mount options.");
    }
    // No shell reads them, but mount helpers split their arguments at white space.
    if (!/^\w[\w.-]*(=([^\s\p{Cc}"]*|"[^\s\p{Cc}"]*"))?$/u.test(option)) {
      throw invalid(
        `mount option "${name}…" is malformed`,
        "Write each option as name or name=value, with no white space, and with quotes only around a whole value.",
      );
    }
  }
  return options.filter(Boolean);
}
