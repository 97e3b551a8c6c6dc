// Node labels from a back end's own names, which may hold any character.
import { digest } from "../../base/text.ts";

const LONGEST = 63;

/** A name that is a valid label value is kept, because the PVs and Nodes of the replaced drivers have it so. */
export function labelValue(name: string): string {
  if (name.length <= LONGEST && /^[a-z\d]([\w.-]*[a-z\d])?$/i.test(name)) return name;
  const readable = name.replace(/[^a-z\d]+/gi, "-").replace(/^-/, "");
  return `${readable.slice(0, LONGEST - 9).replace(/(?<=[^-])$/, "-")}${digest(8, name)}`;
}
