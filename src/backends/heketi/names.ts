import type { Owner, VolumeSpec } from "../backend.ts";

const MARK = /_([0-9a-f]{8})_([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})$/;

function markOf({ tag, uid }: Owner): string {
  return `_${tag}_${uid}`;
}

/**
 * `<prefix>_<namespace>_<claim>_<tag>_<uid>`. To fit the limit, the longest of the first three parts is shortened
 * first, and the mark never. Each `variant` shortens those parts a little differently.
 */
export function volumeName(prefix: string, spec: VolumeSpec, limit: number, variant = 0): string {
  const mark = markOf(spec.owner);
  // Gluster's command line would take a leading dash for an option.
  const legal = (part: string): string => part.replace(/[^\w-]+/g, "-").replace(/^-+/, "") || "x";
  const parts = [prefix, spec.namespace, spec.claim].map(legal);
  const cutTo = (width: number): string[] => parts.map((part) => part.slice(0, width));
  let width = limit;
  while (width > 1 && cutTo(width).join("_").length + mark.length > limit) width--;
  return varied(cutTo(width), variant).join("_") + mark;
}

/**
 * Shortens the parts differently for each `variant`: first the last part, one character at a time, and then the one
 * before.
 */
function varied(parts: readonly string[], variant: number): string[] {
  const last = parts.at(-1);
  if (last === undefined) return [];
  const earlier = varied(parts.slice(0, -1), Math.floor(variant / last.length));
  return [...earlier, last.slice(0, last.length - (variant % last.length))];
}

export function ownerOf(name: string): Owner | undefined {
  const [, tag, uid] = MARK.exec(name) ?? [];
  return tag && uid ? { tag, uid } : undefined;
}

export function isNamedFor(name: string, owner: Owner): boolean {
  return name.endsWith(markOf(owner));
}
