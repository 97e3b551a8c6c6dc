import { clean } from "./text.ts";

const UNIT_SECONDS: Record<string, number> = { w: 604_800, d: 86_400, h: 3_600, m: 60, s: 1 };
const PART = /(\d+(?:\.\d+)?) ?(w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?) ?/g;

/** The seconds in a time such as 72h, 3 days or 1h30m. A number with no unit could mean anything, unless it is 0. */
export function parseDuration(typed: string): number | undefined {
  const text = clean(typed).toLowerCase();
  if (text === "0") return 0;
  if (!text || text.length > 100 || text.replace(PART, "")) return undefined;
  const parts = Array.from(
    text.matchAll(PART),
    ([, amount, unit = ""]) => Number(amount) * (UNIT_SECONDS[unit.charAt(0)] ?? 0),
  );
  return Math.ceil(parts.reduce((sum, part) => sum + part));
}
