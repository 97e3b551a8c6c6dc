import type { V1Secret } from "@kubernetes/client-node";
import type { Credentials } from "../backends/backend-type.ts";
import type { Names } from "../config/names.ts";
import { identityOf, type Stored, type Wire } from "../kube/objects.ts";
import { KEYS } from "./keys.ts";

export const CHAP_SECRET_TYPE = "kubernetes.io/iscsi-chap";
const CHAP_SECRET_PREFIX = "stowage-chap-";

export interface Secret extends Stored {
  type: string;
  /** Kept only for a Secret of our type; no other Secret's data stays in memory. */
  credentials?: Credentials;
}

export function readSecret(raw: Wire<V1Secret>, { provisioner }: Names): Secret {
  const decoded = (): Credentials =>
    Object.fromEntries(
      Object.entries(raw.data ?? {}).map(([key, value]) => [key, Buffer.from(value ?? "", "base64").toString()]),
    );
  const { key, name, namespace, uid, resourceVersion } = identityOf(raw);
  const type = raw.type === CHAP_SECRET_TYPE ? CHAP_SECRET_TYPE : (raw.type ?? "Opaque");
  return {
    key,
    name,
    namespace,
    uid,
    resourceVersion,
    type,
    credentials: type === provisioner ? decoded() : undefined,
  };
}

export function chapSecretName(volumeId: string): string {
  return CHAP_SECRET_PREFIX + volumeId;
}

/** The volume that a CHAP Secret of ours belongs to. */
export function volumeIdOfChapSecret(name: string): string | undefined {
  return name.startsWith(CHAP_SECRET_PREFIX) ? name.slice(CHAP_SECRET_PREFIX.length) : undefined;
}

export function buildChapSecret(
  names: Names,
  namespace: string,
  volumeId: string,
  { username, password }: { username: string; password: string },
): V1Secret & { metadata: object } {
  return {
    metadata: { namespace, name: chapSecretName(volumeId), labels: { [KEYS.nameHash]: names.hash } },
    type: CHAP_SECRET_TYPE,
    stringData: { "node.session.auth.username": username, "node.session.auth.password": password },
  };
}
