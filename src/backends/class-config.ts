import { excerpt, nearest } from "../base/text.ts";
import { typeReplacing, type BackendType, type ClassConfig } from "./backend-type.ts";
import { CSI_KEYS, CSI_PREFIX } from "./shared/csi-keys.ts";
import { badParameter, isSpellingOf, Parameters } from "./shared/parameters.ts";

export interface ParsedClass extends ClassConfig {
  backendType: BackendType;
}

export type ClassLocation = Pick<ParsedClass, "backendType" | "endpoint">;

/** Picks the back end that a class's parameters or its provisioner's name ask for, and checks the parameters. */
export function parseClass(
  backendTypes: readonly BackendType[],
  typed: Readonly<Record<string, string>>,
  storageNamespace: string,
  provisioner = "",
): ParsedClass {
  const parameters = new Parameters(typed);
  const backendType = selectType(backendTypes, parameters, provisioner);
  const unknown = strangers(backendType, parameters);
  if (unknown.length === 0) return { backendType, ...backendType.parseParameters(parameters, storageNamespace) };

  // Only a back end that fits better is offered, so that no advice leads back to this one.
  const [better] = backendTypes
    .filter((other) => strangers(other, parameters).length < unknown.length)
    .sort((a, b) => strangers(a, parameters).length - strangers(b, parameters).length);
  const verb = parameters.text("backend") ? "set" : "add";
  const advice = adviceOn(unknown, backendType);
  throw badParameter(
    `${quoted(unknown, "parameter", "is", "are")} not known to the ${backendType.name} back end`,
    better ? `If the class is meant for ${better.name}, ${verb} "backend: ${better.name}". If not: ${advice}` : advice,
  );
}

/** Where a class's volumes are, even if its other parameters are wrong. `undefined` if not even that can be told. */
export function locateClass(
  backendTypes: readonly BackendType[],
  typed: Readonly<Record<string, string>>,
  storageNamespace: string,
  provisioner: string,
): ClassLocation | undefined {
  const parameters = new Parameters(typed);
  try {
    const backendType = selectType(backendTypes, parameters, provisioner);
    return { backendType, endpoint: backendType.readEndpoint(parameters, storageNamespace) };
  } catch {
    return undefined;
  }
}

function takes(backendType: BackendType, name: string): boolean {
  return isSpellingOf(name, ["backend", ...backendType.parameters]);
}

/** The parameters that a back end does not take. */
function strangers(backendType: BackendType, parameters: Parameters): string[] {
  return parameters.names.filter((name) => !takes(backendType, name));
}

const quote = (name: string): string => `"${excerpt(name, 80)}"`;

function quoted(names: readonly string[], noun: string, one: string, several: string): string {
  const list = names.map(quote).join(", ");
  return names.length === 1 ? `${noun} ${list} ${one}` : `${noun}s ${list} ${several}`;
}

/** The prefix that all CSI keys share would make any two of them look alike. */
function nearestParameter(typed: string, known: readonly string[]): string | undefined {
  if (!typed.toLowerCase().startsWith(CSI_PREFIX)) return nearest(typed, known);
  const rests = known.flatMap((name) => (name.startsWith(CSI_PREFIX) ? name.slice(CSI_PREFIX.length) : []));
  const rest = nearest(typed.slice(CSI_PREFIX.length), rests);
  return rest && CSI_PREFIX + rest;
}

function adviceOn(unknown: readonly string[], backendType: BackendType): string {
  const valid = ["backend", ...backendType.parameters, ...CSI_KEYS.filter((key) => takes(backendType, key))];
  const forNodes = unknown.filter((name) => name.toLowerCase().startsWith(`${CSI_PREFIX}node-`));
  const rest = unknown.filter((name) => !forNodes.includes(name));
  const far = rest.filter((name) => !nearestParameter(name, valid));
  const own = backendType.parameters.filter((name) => !name.startsWith(CSI_PREFIX));
  return [
    ...rest.flatMap((name) => {
      const meant = nearestParameter(name, valid);
      return meant
        ? `${unknown.length > 1 ? `For ${quote(name)}, the` : "The"} nearest valid parameter is ${meant}.`
        : [];
    }),
    forNodes.length > 0 &&
      `Remove the ${CSI_PREFIX}node-* keys: the node plugin holds no credentials, and the controller uses the class's one Secret.`,
    far.length > 0 && `Remove ${far.map(quote).join(", ")}; this back end knows ${own.join(", ")}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function selectType(backendTypes: readonly BackendType[], parameters: Parameters, provisioner: string): BackendType {
  const names = backendTypes.map((backendType) => backendType.name);
  const chosen = parameters.choice("backend", names);
  const backendType = backendTypes.find(({ name, impliedBy }) =>
    chosen ? name === chosen : impliedBy.some((one) => parameters.text(one)),
  );
  const replacing = typeReplacing(backendTypes, provisioner);
  if (backendType) {
    // Two back ends can share the parameter that implies one of them. The provisioner's name then decides.
    const isMeant =
      !chosen &&
      replacing &&
      backendType.impliedBy.every((one) => takes(replacing, one)) &&
      strangers(replacing, parameters).length <= strangers(backendType, parameters).length;
    return isMeant ? replacing : backendType;
  }
  if (replacing?.replaces.csiDriver === provisioner) return replacing;
  // When the parameters fit one back end only, it can say what is missing or wrong.
  const [fitting, rival] = backendTypes.filter((one) => strangers(one, parameters).length === 0);
  if (fitting && !rival && parameters.names.length > 0) return fitting;

  const selectors = backendTypes.flatMap(({ impliedBy }) => impliedBy);
  const known = ["backend", ...backendTypes.flatMap((one) => one.parameters), ...CSI_KEYS];
  const hints = parameters.names
    .filter((name) => !backendTypes.some((one) => takes(one, name)))
    .map((name) => {
      const meant = nearestParameter(name, known);
      return `Parameter ${quote(name)} is not known${meant ? `; the nearest valid one is ${meant}` : ""}. `;
    });
  throw badParameter(
    "the parameters select no back end",
    `${hints.join("")}Set one of ${selectors.join(", ")}, or set backend to ${names.join(" or ")}.`,
  );
}
