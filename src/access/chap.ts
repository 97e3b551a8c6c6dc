// The Secret from which kubelet reads an iSCSI volume's CHAP login.
import type { V1Secret } from "@kubernetes/client-node";
import type { Access, Chap } from "./access.ts";

export const CHAP_SECRET_TYPE = "kubernetes.io/iscsi-chap";
const PREFIX = "stowage-chap-";

export function chapSecretName(volumeId: string): string {
  return PREFIX + volumeId;
}

/** The volume that a CHAP Secret of ours belongs to. */
export function volumeIdOfChapSecret(name: string): string | undefined {
  return name.startsWith(PREFIX) ? name.slice(PREFIX.length) : undefined;
}

export function chapOf(access: Access): Chap | undefined {
  return access.kind === "iscsi" ? access.chap : undefined;
}

export function withoutChap(access: Access): Access {
  return access.kind === "iscsi" ? { ...access, chap: undefined } : access;
}

export function chapSecretContent({ username, password }: Chap): V1Secret {
  return {
    type: CHAP_SECRET_TYPE,
    stringData: { "node.session.auth.username": username, "node.session.auth.password": password },
  };
}
