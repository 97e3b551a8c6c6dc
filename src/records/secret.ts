import type { V1Secret } from "@kubernetes/client-node";
import { CHAP_SECRET_TYPE } from "../access/chap.ts";
import type { Credentials } from "../backends/backend-type.ts";
import type { Names } from "../config/names.ts";
import { identityOf, type Stored, type Wire } from "../kube/objects.ts";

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
  // Thousands of CHAP Secrets then share one string.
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
