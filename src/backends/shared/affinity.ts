// Sets of nodes, as classes and PVs describe them by labels.
import { excerpt } from "../../base/text.ts";
import type { Affinity, NodeLabels } from "../backend.ts";

export type Term = Affinity[number];

export function admits(affinity: Affinity, labels: NodeLabels): boolean {
  const has = ([key, values]: [string, readonly string[]]): boolean => {
    const value = labels[key];
    return typeof value === "string" && (values.length === 0 || values.includes(value));
  };
  return affinity.some((term) => Object.entries(term).every(has));
}

/** The nodes that are in both. It has no terms if the two contradict each other. */
export function intersect(one: Affinity, other: Affinity): Affinity {
  const terms = one
    .flatMap((first) => other.map((second) => bothOf(first, second)))
    .filter((term) => term !== undefined);
  return [...new Map(terms.map((term) => [JSON.stringify(term), term])).values()];
}

function bothOf(first: Term, second: Term): Term | undefined {
  const term = { ...first };
  for (const [key, values] of Object.entries(second)) {
    const earlier = first[key] ?? [];
    const common = earlier.filter((value) => values.includes(value));
    if (earlier.length === 0 || values.length === 0) term[key] = [...earlier, ...values];
    else if (common.length > 0) term[key] = common;
    else return undefined;
  }
  return term;
}

/** Completes "nodes with", in the words of a label selector. */
export function describeAffinity(affinity: Affinity): string {
  const describe = ([key, values]: [string, readonly string[]]): string =>
    values.length > 1 ? `${key} in (${values.join(", ")})` : [key, ...values].join("=");
  return excerpt(affinity.map((term) => Object.entries(term).map(describe).join(" and ")).join(", or "));
}
