// Whether a class's allowedTopologies permit a volume's place. New volumes, copies and imports all go by this rule.
import type { Affinity, NodeLabels, Topology, VolumeSpec } from "../backends/backend.ts";
import { admits, describeAffinity, intersect, type Term } from "../backends/shared/affinity.ts";
import { Failure } from "../base/failure.ts";
import { excerpt } from "../base/text.ts";
import { matches, type Node } from "../records/node.ts";
import type { StorageClass } from "../records/storage-class.ts";

export interface Surroundings extends Pick<Topology, "adviceOnOtherNodes"> {
  nodes(): Iterable<Node>;
  /** The back end's word on where a node is. `undefined` for one that is no machine of it. */
  labelsOf(node: Node): Promise<NodeLabels | undefined>;
  /** Neither the class's parameters nor a source fix the place, so the back end picks one for the nodes. */
  isPlaceOpen: boolean;
}

/** Why one of the class's terms rules the place out. */
type Objection = "elsewhere" | "no node yet" | { strangers: readonly Node[] };

/** `undefined` for a class that states no limit. */
export function placeRule(
  { name, topologies = [] }: Pick<StorageClass, "name" | "topologies">,
  surroundings: Surroundings,
): VolumeSpec["checkPlace"] {
  if (topologies.length === 0) return undefined;
  const limit = `StorageClass ${name} allows only nodes with ${describeAffinity(topologies)}`;
  return async (subject, reach) => {
    const objections: Objection[] = [];
    for (const term of topologies) {
      const objection = await judge(term, reach, surroundings);
      if (!objection) return undefined;
      objections.push(objection);
    }
    const strangers = objections.flatMap((one) => (typeof one === "object" ? one.strangers : []));
    if (strangers.length > 0) {
      const names = excerpt([...new Set(strangers.map((node) => node.name))].join(", "), 120);
      const advice = ["Check that the class's Secret leads to their VMs.", surroundings.adviceOnOtherNodes];
      const fix = advice.filter(Boolean).join(" ");
      return new Failure("Conflict", `${limit}, and those (${names}) are not VMs of its back end`, { fix });
    }
    if (objections.includes("no node yet")) {
      return new Failure("NotFound", `${limit}, and there is no such node to show where the volume belongs`, {
        fix: "Add or label such a node, or recreate the class with volumeBindingMode WaitForFirstConsumer.",
      });
    }
    const cause = `${subject} can be used only on nodes with ${describeAffinity(reach)}, but ${limit}`;
    return new Failure("Conflict", `${cause}, and no node has both`, {
      fix: "Use a class whose allowedTopologies and parameters agree with each other, and with the place of any source.",
    });
  };
}

/**
 * Labels alone settle a contradiction. Otherwise the nodes that the term admits are the evidence, since only they show
 * how an operator's own labels relate to the back end's places.
 */
async function judge(term: Term, reach: Affinity, surroundings: Surroundings): Promise<Objection | undefined> {
  const both = intersect([term], reach);
  if (both.length === 0) return "elsewhere";
  const asked = both.map((one) => Object.fromEntries(Object.entries(one).filter(([key]) => key in term)));
  // A Node that has not said which machine it is cannot be shown to be in the wrong place.
  const nodes = [...surroundings.nodes()].filter(
    (node) => (node.systemUuid ?? node.providerId) && matches(node, asked),
  );
  if (nodes.length === 0) {
    return surroundings.isPlaceOpen && !reach.some((one) => needsNoNode(term, one)) ? "no node yet" : undefined;
  }
  let hasMachine = false;
  const likeliestFirst = nodes.toSorted((a, b) => Number(matches(b, both)) - Number(matches(a, both)));
  for (const node of likeliestFirst) {
    const labels = await surroundings.labelsOf(node);
    if (labels && admits(both, { ...node.labels, ...labels })) return undefined;
    hasMachine ||= labels !== undefined;
  }
  return hasMachine ? "elsewhere" : { strangers: nodes };
}

/** Whether the place suits nodes that are yet to come: the term names it, or every machine can reach it. */
function needsNoNode(term: Term, reach: Term): boolean {
  const limits = Object.entries(reach).filter(([, values]) => values.length > 0);
  return limits.length === 0 || limits.some(([key]) => key in term);
}
