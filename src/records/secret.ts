import type { V1Secret } from "@kubernetes/client-node";
import { CHAP_SECRET_TYPE } from "../access/chap.ts";
import type { Credentials } from "../backends/backend-type.ts";
import { identityOf, type Stored, type Wire } from "../kube/objects.ts";
import type { Reader } from "./reader.ts";

export interface Secret extends Stored {
  type: string;
  /** Kept only for a Secret of our type; no other Secret's data stays in memory. */
  credentials?: Credentials;
  /** Present for a Secret, of any type, whose only key is a back end's `loginSelector`. */
  selector?: Credentials;
}

export function readSecret(raw: Wire<V1Secret>, { names, backendTypes }: Reader): Secret {
  const { key, name, namespace, uid, resourceVersion } = identityOf(raw);
  // Thousands of CHAP Secrets then share one string.
  const type = raw.type === CHAP_SECRET_TYPE ? CHAP_SECRET_TYPE : (raw.type ?? "Opaque");
  const [onlyKey, otherKey] = Object.keys(raw.data ?? {});
  const isSelector = !otherKey && backendTypes.some(({ loginSelector }) => loginSelector && loginSelector === onlyKey);
  return {
    key,
    name,
    namespace,
    uid,
    resourceVersion,
    type,
    credentials: type === names.provisioner ? decodeSecret(raw) : undefined,
    ...(isSelector && { selector: decodeSecret(raw) }),
  };
}

export function decodeSecret({ data = {} }: V1Secret): Credentials {
  return Object.fromEntries(
    Object.entries(data).map(([key, value]) => [key, Buffer.from(value ?? "", "base64").toString()]),
  );
}
