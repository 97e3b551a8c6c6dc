import type { BackendType, Credentials } from "../../backends/backend-type.ts";
import type { Backend, Call, Volume } from "../../backends/backend.ts";
import { Parameters } from "../../backends/parameters.ts";
import { asFailure, Failure, invalid } from "../../base/failure.ts";
import { excerpt, isUuid } from "../../base/text.ts";

/** The one back end that a controller serves. */
export interface Storage {
  backendType: BackendType;
  backend: Backend;
  /** The class parameters that the plugin's own configuration stands for. */
  connection: Readonly<Record<string, string>>;
  tag: string;
}

interface StorageConfig {
  backend: string;
  url?: string;
  user?: string;
  credentials: Credentials;
  tag: string;
}

/** Drivers know credentials only as the keys of a Secret, so the environment poses as one. */
const SECRET = { namespace: "stowage", name: "environment" };

export function openStorage(backendTypes: readonly BackendType[], config: StorageConfig): Storage {
  const { url, user = "", credentials, tag } = config;
  const backendType = backendTypes.find(({ name }) => name === config.backend);
  if (!backendType) throw new Error(`no driver is named ${config.backend}`);
  try {
    if (!url) return { backendType, backend: backendType.open({ secret: SECRET }, credentials), connection: {}, tag };
    const login = { restuser: user, secretName: SECRET.name, secretNamespace: SECRET.namespace };
    const connection = { resturl: url, ...(credentials.key ? login : { restauthenabled: "false" }) };
    const { endpoint } = backendType.parseParameters(new Parameters(connection), SECRET.namespace);
    return { backendType, backend: backendType.open(endpoint, credentials), connection, tag };
  } catch (error) {
    throw invalid(asFailure(error).message, `Correct the ${url ? "HEKETI" : "OVIRT"}_ variable that stands for it.`);
  }
}

/** Whether the back end could have issued this id. It is asked about no other. */
export function isWellFormed({ backendType }: Storage, id: string): boolean {
  return backendType.isBlockDevice ? isUuid(id) : /^[0-9a-f]{32}$/.test(id);
}

export function notFound(id: string): Failure {
  return new Failure("NotFound", `the back end has no volume ${excerpt(id, 80)}`, {
    fix: "Check the volume's id, and that the plugin points at the back end that holds it.",
  });
}

export async function existingVolume(storage: Storage, id: string, call: Call): Promise<Volume> {
  const volume = isWellFormed(storage, id) ? await storage.backend.inspect(id, call) : undefined;
  if (!volume) throw notFound(id);
  return volume;
}
