import { excerpt, nearest } from "../base/text.ts";
import type { Driver, Profile } from "./backend.ts";
import { badParameter, Parameters } from "./parameters.ts";

export interface ClassProfile extends Profile {
  driver: Driver;
}

/** Picks the driver that a class's parameters ask for, and checks them. */
export function readClassProfile(
  drivers: readonly Driver[],
  typed: Readonly<Record<string, string>>,
  storageNamespace: string,
): ClassProfile {
  const parameters = new Parameters(typed);
  const driver = selectDriver(drivers, parameters);
  const unknown = strangers(driver, parameters)[0];
  if (unknown !== undefined) {
    const [other] = drivers
      .filter((candidate) => takes(candidate, unknown))
      .sort((a, b) => strangers(a, parameters).length - strangers(b, parameters).length);
    const rename = `The nearest valid parameter is ${nearest(unknown, ["backend", ...driver.parameters])}.`;
    throw badParameter(
      `parameter "${excerpt(unknown, 80)}" is not known to the ${driver.name} back end`,
      other ? `If the class is meant for ${other.name}, add "backend: ${other.name}". ${rename}` : rename,
    );
  }
  return { driver, ...driver.readProfile(parameters, storageNamespace) };
}

function takes(driver: Driver, name: string): boolean {
  return driver.parameters.some((known) => known.toLowerCase() === name.toLowerCase());
}

/** The parameters that a driver does not take. */
function strangers(driver: Driver, parameters: Parameters): string[] {
  return parameters.names.filter((name) => name.toLowerCase() !== "backend" && !takes(driver, name));
}

function selectDriver(drivers: readonly Driver[], parameters: Parameters): Driver {
  const names = drivers.map((driver) => driver.name);
  const chosen = parameters.choice("backend", names);
  const driver = drivers.find(({ name, impliedBy }) => (chosen ? name === chosen : parameters.text(impliedBy)));
  if (driver) return driver;
  // When the parameters fit one driver only, it can say what is missing or wrong.
  const [fitting, rival] = drivers.filter((one) => strangers(one, parameters).length === 0);
  if (fitting && !rival && parameters.names.length > 0) return fitting;

  const selectors = drivers.flatMap(({ impliedBy }) => impliedBy);
  const typo = parameters.names.find(
    (name) => name.toLowerCase() !== "backend" && !drivers.some((one) => takes(one, name)),
  );
  const known = ["backend", ...drivers.flatMap((one) => one.parameters)];
  const hint = typo
    ? `Parameter "${excerpt(typo, 80)}" is not known; the nearest valid one is ${nearest(typo, known)}. `
    : "";
  throw badParameter(
    "the parameters select no back end",
    `${hint}Set one of ${selectors.join(", ")}, or set backend to ${names.join(" or ")}.`,
  );
}
