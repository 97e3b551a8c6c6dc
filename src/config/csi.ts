import { invalid } from "../base/failure.ts";
import { readText, type Environment } from "./environment.ts";
import { ownerTag, readNames } from "./names.ts";
import { readPluginConfig, type PluginConfig } from "./node.ts";

export function readCsiConfig(environment: Environment): PluginConfig & { tag: string } {
  return {
    ...readPluginConfig(environment, "controller.sock"),
    // No cluster id is to be had, so the name alone tells one deployment's volumes from another's.
    tag: ownerTag("csi", readNames(environment).provisioner),
  };
}

/** The one choice whose first variable is set, with the values of its variables as they were typed. */
export function selectByVariables<T extends { variables: readonly string[] }>(
  environment: Environment,
  choices: readonly T[],
): T & { values: Record<string, string> } {
  const selectorOf = ({ variables: [first = ""] }: T): string => first;
  const [chosen, rival] = choices.filter((choice) => readText(environment, selectorOf(choice)));
  if (!chosen || rival) {
    const selectors = choices.map(selectorOf);
    const cause =
      chosen && rival
        ? `both ${selectorOf(chosen)} and ${selectorOf(rival)} are`
        : `neither ${selectors.join(" nor ")} is`;
    throw invalid(`${cause} set`, "Set one of them. Each back end needs a plugin of its own.");
  }
  const given = chosen.variables.filter((variable) => readText(environment, variable));
  return { ...chosen, values: Object.fromEntries(given.map((variable) => [variable, environment[variable] ?? ""])) };
}
