import type { Owner, VolumeSpec } from "../backend.ts";

const MARK = /_([0-9a-f]{8})_([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})$/;

function markOf({ tag, uid }: Owner): string {
  return `_${tag}_${uid}`;
}

/** `<prefix>_<namespace>_<claim>_<tag>_<uid>`. The longest readable part gives way first; the mark never does. */
export function volumeName(prefix: string, { namespace, claim, owner }: VolumeSpec, limit: number): string {
  const mark = markOf(owner);
  // Gluster's command line would take a leading dash for an option.
  const parts = [prefix, namespace, claim].map((part) => part.replace(/[^\w-]+/g, "-").replace(/^-+/, "") || "x");
  const cutTo = (width: number): string => parts.map((part) => part.slice(0, width)).join("_") + mark;
  let width = limit;
  while (width > 1 && cutTo(width).length > limit) width--;
  return cutTo(width);
}

export function ownerOf(name: string): Owner | undefined {
  const [, tag, uid] = MARK.exec(name) ?? [];
  return tag && uid ? { tag, uid } : undefined;
}

export function isNamedFor(name: string, owner: Owner): boolean {
  return name.endsWith(markOf(owner));
}
