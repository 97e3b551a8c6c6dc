import { createHash } from "node:crypto";

/** A seeded stream of choices. Streams with different purposes do not disturb each other. */
export function randomStream(seed, purpose) {
  let draws = 0;
  const fraction = () => createHash("sha256").update(`${seed} ${purpose} ${draws++}`).digest().readUInt32BE() / 2 ** 32;
  const below = (limit) => Math.floor(fraction() * limit);
  return {
    below,
    chance: (probability) => fraction() < probability,
    /** Removes an item from the list, and returns it. */
    takeFrom: (items) => items.splice(below(items.length), 1)[0],
  };
}
