import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { parseAllDocuments } from "yaml";
import { ROOT } from "./build.ts";

/** The objects of a shipped RBAC file, placed in a namespace as kustomize would place them. */
export function shippedRbac(namespace, file = "manifests/controller/rbac.yaml") {
  const objects = parseAllDocuments(readFileSync(resolve(ROOT, file), "utf8")).map((document) => document.toJS());
  for (const object of objects) {
    for (const subject of object.subjects ?? []) subject.namespace = namespace;
    if (!object.kind.startsWith("Cluster")) object.metadata.namespace = namespace;
    else object.metadata.name += `-${namespace}`;
    if (object.roleRef?.kind === "ClusterRole") object.roleRef.name += `-${namespace}`;
  }
  return objects;
}

export async function serviceAccountToken(api, namespace, name = "stowage") {
  const request = { apiVersion: "authentication.k8s.io/v1", kind: "TokenRequest", spec: { expirationSeconds: 86_400 } };
  const path = `/api/v1/namespaces/${namespace}/serviceaccounts/${name}/token`;
  return (await api.request("POST", path, request)).status.token;
}
