import { excerpt, nearest } from "../base/text.ts";
import type { BackendType, ClassConfig } from "./backend-type.ts";
import { badParameter, Parameters } from "./parameters.ts";

export interface ParsedClass extends ClassConfig {
  backendType: BackendType;
}

/** Picks the back end that a class's parameters or its provisioner's name ask for, and checks the parameters. */
export function parseClass(
  backendTypes: readonly BackendType[],
  typed: Readonly<Record<string, string>>,
  storageNamespace: string,
  provisioner = "",
): ParsedClass {
  const parameters = new Parameters(typed);
  const backendType = selectType(backendTypes, parameters, provisioner);
  const unknown = strangers(backendType, parameters)[0];
  if (unknown !== undefined) {
    const [other] = backendTypes
      .filter((candidate) => takes(candidate, unknown))
      .sort((a, b) => strangers(a, parameters).length - strangers(b, parameters).length);
    const rename = `The nearest valid parameter is ${nearest(unknown, ["backend", ...backendType.parameters])}.`;
    throw badParameter(
      `parameter "${excerpt(unknown, 80)}" is not known to the ${backendType.name} back end`,
      other ? `If the class is meant for ${other.name}, add "backend: ${other.name}". ${rename}` : rename,
    );
  }
  return { backendType, ...backendType.parseParameters(parameters, storageNamespace) };
}

function takes(backendType: BackendType, name: string): boolean {
  return backendType.parameters.some((known) => known.toLowerCase() === name.toLowerCase());
}

/** The parameters that a back end does not take. */
function strangers(backendType: BackendType, parameters: Parameters): string[] {
  return parameters.names.filter((name) => name.toLowerCase() !== "backend" && !takes(backendType, name));
}

function selectType(backendTypes: readonly BackendType[], parameters: Parameters, provisioner: string): BackendType {
  const names = backendTypes.map((backendType) => backendType.name);
  const chosen = parameters.choice("backend", names);
  const backendType = backendTypes.find(({ name, impliedBy }) =>
    chosen ? name === chosen : impliedBy.some((one) => parameters.text(one)),
  );
  if (backendType) return backendType;
  const replacing = backendTypes.find(({ replaces }) => replaces.csiDriver === provisioner);
  if (replacing) return replacing;
  // When the parameters fit one back end only, it can say what is missing or wrong.
  const [fitting, rival] = backendTypes.filter((one) => strangers(one, parameters).length === 0);
  if (fitting && !rival && parameters.names.length > 0) return fitting;

  const selectors = backendTypes.flatMap(({ impliedBy }) => impliedBy);
  const typo = parameters.names.find(
    (name) => name.toLowerCase() !== "backend" && !backendTypes.some((one) => takes(one, name)),
  );
  const known = ["backend", ...backendTypes.flatMap((one) => one.parameters)];
  const hint = typo
    ? `Parameter "${excerpt(typo, 80)}" is not known; the nearest valid one is ${nearest(typo, known)}. `
    : "";
  throw badParameter(
    "the parameters select no back end",
    `${hint}Set one of ${selectors.join(", ")}, or set backend to ${names.join(" or ")}.`,
  );
}
