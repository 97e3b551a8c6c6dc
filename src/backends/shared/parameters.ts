import { invalid, type Failure } from "../../base/failure.ts";
import { clean, excerpt, isObjectName, parseBoolean } from "../../base/text.ts";
import { CSI_PREFIX, csiKeysFor } from "./csi-keys.ts";

/** A parameter's name, or its name and aliases. */
export type Names = string | readonly string[];

export const RECREATE_CLASS = "Parameters cannot be edited: recreate the StorageClass under the same name.";

export function badParameter(message: string, advice: string): Failure {
  return invalid(message, `${advice} ${RECREATE_CLASS}`);
}

export function isSpellingOf(typed: string, names: Names): boolean {
  const spellings = [names].flat().flatMap((name) => [name.toLowerCase(), ...csiKeysFor(name)]);
  return spellings.includes(typed.toLowerCase());
}

/** A class's parameters as people type them: names ignore case, and an empty value counts as absent. */
export class Parameters {
  readonly #entries: readonly (readonly [name: string, value: string])[];

  constructor(typed: Readonly<Record<string, string>>) {
    this.#entries = Object.entries(typed).map(([name, value]) => [name.trim(), clean(value)]);
  }

  get names(): string[] {
    return this.#entries.map(([name]) => name);
  }

  text(names: Names): string | undefined {
    const [first, ...others] = this.#given(names);
    const rival = others.find(([, value]) => value !== first?.[1]);
    if (first && rival) {
      throw badParameter(`parameters ${first[0]} and ${rival[0]} mean the same but disagree`, "Keep one of them.");
    }
    return first?.[1];
  }

  required(names: Names, meaning: string): string {
    const value = this.text(names);
    if (value === undefined) throw badParameter(`parameter ${label(names)} is missing`, `Set it to ${meaning}.`);
    return value;
  }

  /** `parse` returns `undefined` for a value that is not what `expected` describes. */
  parsed<T>(names: Names, expected: string, parse: (value: string) => T | undefined): T | undefined {
    const value = this.text(names);
    if (value === undefined) return undefined;
    const result = parse(value);
    if (result !== undefined) return result;
    const [typed = ""] = this.#given(names)[0] ?? [];
    const isCsiKey = typed.toLowerCase().startsWith(CSI_PREFIX);
    const noTemplates = isCsiKey && value.includes("${") ? " Templates are not filled in: a class has one Secret." : "";
    throw badParameter(
      `parameter ${isCsiKey ? typed : label(names)} is "${excerpt(value, 80)}"`,
      `Set it to ${expected}.${noTemplates}`,
    );
  }

  boolean(names: Names): boolean | undefined {
    return this.parsed(names, '"true" or "false"', parseBoolean);
  }

  integer(names: Names, min: number, max: number): number | undefined {
    return this.parsed(names, `a whole number from ${min} to ${max}`, (value) =>
      /^\+?\d+$/.test(value) && Number(value) >= min && Number(value) <= max ? Number(value) : undefined,
    );
  }

  choice<T extends string>(names: Names, options: readonly T[]): T | undefined {
    return this.parsed(names, options.join(" or "), (value) => options.find((one) => one === value.toLowerCase()));
  }

  /** The name of a Secret or a namespace. */
  objectName(names: Names): string | undefined {
    return this.parsed(names, "a Kubernetes name (letters, digits, - and .)", (value) =>
      isObjectName(value.toLowerCase()) ? value.toLowerCase() : undefined,
    );
  }

  #given(names: Names): (readonly [name: string, value: string])[] {
    return this.#entries.filter(([name, value]) => value && isSpellingOf(name, names));
  }
}

export function label(names: Names): string {
  return [names].flat().join(" or ");
}
