import type { BackendType } from "../../backends/backend-type.ts";
import type { Backend, Call, Volume } from "../../backends/backend.ts";
import { asFailure, Failure, invalid } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import { selectByVariables } from "../../config/csi.ts";
import type { Environment } from "../../config/environment.ts";

/** The one back end that a controller serves. */
export interface Storage {
  backendType: BackendType;
  backend: Backend;
  /** The class parameters that the plugin's own configuration stands for. */
  connection: Readonly<Record<string, string>>;
  tag: string;
}

/** Back ends know credentials only as the keys of a Secret, so the environment poses as one. */
const SECRET = { namespace: "stowage", name: "environment" };

/** Opens the back end whose variables are set. */
export async function openStorage(
  backendTypes: readonly BackendType[],
  environment: Environment,
  tag: string,
): Promise<Storage> {
  const choices = backendTypes.flatMap((backendType) => {
    const { variables } = backendType;
    return variables ? [{ backendType, read: variables.read, variables: Object.keys(variables.help) }] : [];
  });
  const { backendType, read, variables, values } = selectByVariables(environment, choices);
  try {
    const { endpoint, credentials, parameters } = read(values, SECRET);
    return { backendType, backend: await backendType.open(endpoint, credentials), connection: parameters, tag };
  } catch (error) {
    const { message, fix } = asFailure(error);
    const namesVariable = variables.some((variable) => message.includes(variable));
    throw invalid(
      message,
      namesVariable ? fix : `Correct the ${variables[0]?.split("_")[0]}_ variable that stands for it.`,
    );
  }
}

/** Whether the back end could have issued this id. It is asked about no other. */
export function isWellFormed({ backendType }: Storage, id: string): boolean {
  return backendType.parseId(id) !== undefined;
}

export function notFound(id: string): Failure {
  return new Failure("NotFound", `the back end has no volume ${excerpt(id, 80)}`, {
    fix: "Check the volume's id, and that the plugin points at the back end that holds it.",
  });
}

export async function existingVolume(storage: Storage, id: string, call: Call): Promise<Volume> {
  const volume = isWellFormed(storage, id) ? await storage.backend.volumes.get(id, call) : undefined;
  if (!volume) throw notFound(id);
  return volume;
}
