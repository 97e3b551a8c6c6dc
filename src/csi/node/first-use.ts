// Storage that is not wiped between users gives a new disk stale bytes, which look just like a damaged file system.
import { mkdir, readdir, readFile, rm, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { NEW_ON_BOOT } from "../../base/publish-context.ts";
import { digest } from "../../base/text.ts";
import { unlessMissing } from "../../host/paths.ts";

export interface ProofOfNew {
  /** Call it before the volume can take data. */
  spend(): Promise<void>;
}

/**
 * The controller says that a volume is new when it first attaches it, but the publish context stays the same for
 * every later stage of that attachment. So the word holds for one boot of one node, which notes in `folder` that it
 * has used it.
 */
export async function proofOfNew(
  folder: string,
  volumeId: string,
  publishContext: Record<string, string>,
): Promise<ProofOfNew | undefined> {
  const boot = publishContext[NEW_ON_BOOT];
  if (!boot || boot !== (await readFile("/proc/sys/kernel/random/boot_id", "utf8")).trim()) return undefined;
  const note = join(folder, boot, digest(32, volumeId));
  if (await stat(note).catch(unlessMissing)) return undefined;
  return {
    async spend() {
      await mkdir(join(folder, boot), { recursive: true });
      await writeFile(note, "");
      const earlierBoots = (await readdir(folder)).filter((name) => name !== boot);
      for (const name of earlierBoots) await rm(join(folder, name), { recursive: true, force: true });
    },
  };
}
