// What a VolumeAttributesClass asks of a back end. The rules are the same for a new volume and for one that exists.
import type { BackendType } from "../backends/backend-type.ts";
import type { ParsedClass } from "../backends/class-config.ts";
import { isSpellingOf, Parameters, RECREATE_CLASS } from "../backends/shared/parameters.ts";
import { Failure, invalid, onlyFailure } from "../base/failure.ts";
import { excerpt } from "../base/text.ts";
import { ATTRIBUTES_CLASSES } from "../kube/resources.ts";
import type { AttributesClass } from "../records/attributes.ts";
import type { Cluster } from "./cluster.ts";

const ANOTHER_CLASS =
  "A VolumeAttributesClass cannot be edited, so name another in the claim. A claim that is not bound has to be recreated for that.";

/**
 * The value that a class gives the back end's attribute. A failure with the code `InvalidInput` lasts until the claim
 * names another class. `undefined` says that the classes are still being read.
 */
export function attributeIn(cluster: Cluster, className: string, type: BackendType): string | Failure | undefined {
  if (!type.attribute) {
    return invalid(
      `volumeAttributesClassName is not supported by the ${type.name} back end, which can change only a volume's size`,
      "Remove it from the claim. A claim that is not bound has to be recreated for that.",
    );
  }
  const found = findClass(cluster, className);
  if (!found || found instanceof Failure) return found;
  const what = `VolumeAttributesClass ${className}`;
  const refuse = (cause: string, fix: string): Failure => invalid(`${what} ${cause}`, `${fix} ${ANOTHER_CLASS}`);
  const { csiDriver } = cluster.names;
  if (found.driver !== csiDriver)
    return refuse(`is for driver ${found.driver}`, `Its driverName must be ${csiDriver}.`);

  const { parameter } = type.attribute;
  const parameters = new Parameters(found.parameters);
  const unknown = parameters.names.filter((name) => !isSpellingOf(name, parameter));
  if (unknown.length > 0) {
    const names = excerpt(unknown.map((name) => `"${name}"`).join(", "));
    return refuse(`sets ${names}, which the ${type.name} back end cannot change`, `It takes only ${parameter}.`);
  }
  try {
    return parameters.text(parameter) ?? refuse(`leaves ${parameter} empty`, "Give that parameter a value.");
  } catch (error) {
    const failure = adviseOnAttributes(onlyFailure(error));
    return failure.with({ message: `${what}: ${failure.message}` });
  }
}

function findClass({ attributesApi, attributesClasses }: Cluster, name: string): AttributesClass | Failure | undefined {
  if (attributesApi.isLoading) return undefined;
  const missing = (cause: string, fix: string): Failure => new Failure("NotFound", cause, { fix });
  if (!attributesApi.isServed) {
    return missing(
      `the claim sets volumeAttributesClassName, but this cluster does not serve ${ATTRIBUTES_CLASSES.plural}`,
      "Upgrade Kubernetes to 1.34, or turn that API on. Stowage notices it by itself.",
    );
  }
  return (
    attributesClasses.get(name) ??
    attributesApi.failure ??
    missing(`VolumeAttributesClass ${name} does not exist`, "Create it; Stowage then carries on by itself.")
  );
}

/** A StorageClass's parameters, with the one that a VolumeAttributesClass overrides. */
export function withAttribute(config: ParsedClass, value: string): ParsedClass {
  return { ...config, settings: config.backendType.attribute?.override(config.settings, value) ?? config.settings };
}

/** Back ends take a bad value to be the StorageClass's, so this corrects their advice for one that is not. */
export function adviseOnAttributes(failure: Failure): Failure {
  return failure.fix.includes(RECREATE_CLASS)
    ? failure.with({ fix: failure.fix.replace(RECREATE_CLASS, ANOTHER_CLASS) })
    : failure;
}
