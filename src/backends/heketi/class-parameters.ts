// The parameters that block and file classes have in common.
import { splitList } from "../../base/text.ts";
import type { Endpoint } from "../backend-type.ts";
import { badParameter, label, type Names, type Parameters } from "../shared/parameters.ts";
import { ID_PATTERN } from "./replies.ts";

const EXAMPLE_URL = "Heketi's address, such as http://heketi.storage.svc:8080";

/** One spelling for each address. The text is never quoted in a refusal, since it may hold a password. */
export function normalizeUrl(typed: string): string {
  const text = typed.trim();
  if (!/^https?:\/\/[^/\s]\S*$/i.test(text) || !URL.canParse(text)) {
    throw badParameter("parameter resturl is not an http:// or https:// address", `Set it to ${EXAMPLE_URL}.`);
  }
  const url = new URL(text);
  if (url.username || url.password) {
    throw badParameter("parameter resturl holds a user name or password", "Remove them, and put the key in a Secret.");
  }
  if (url.search || url.hash) {
    throw badParameter("parameter resturl has a query or a fragment", `Set it to ${EXAMPLE_URL}.`);
  }
  return url.origin + url.pathname.replace(/\/+/g, "/").replace(/\/$/, "");
}

export function readEndpoint(
  parameters: Parameters,
  secretParameters: { name: Names; namespace: Names },
  storageNamespace: string,
): Endpoint {
  const url = normalizeUrl(parameters.required("resturl", EXAMPLE_URL));
  const authEnabled = parameters.boolean("restauthenabled");
  if (authEnabled === false) return { url };
  const name = parameters.objectName(secretParameters.name);
  const namespace = parameters.objectName(secretParameters.namespace);
  if (name) {
    const user = parameters.text("restuser")?.toLowerCase() ?? "admin";
    return { url, user, secret: { namespace: namespace ?? storageNamespace, name } };
  }
  if (!authEnabled && !namespace) return { url };
  throw badParameter(
    `parameter ${label(secretParameters.name)} is missing`,
    'Set it to the Secret that holds Heketi\'s admin key, or set restauthenabled to "false".',
  );
}

export function readClusters(parameters: Parameters, name: string): string[] {
  const clusters = parameters.parsed(name, 'ids from "heketi-cli cluster list", separated by commas', (text) => {
    const ids = splitList(text.toLowerCase());
    return ids.every((id) => ID_PATTERN.test(id)) ? [...new Set(ids)] : undefined;
  });
  return clusters ?? [];
}
