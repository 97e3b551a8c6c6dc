// The tests' own way to the API server. It shares no code with the client under test.
import https from "node:https";

const COLLECTIONS = {
  ConfigMap: "/api/v1/namespaces/*/configmaps",
  Endpoints: "/api/v1/namespaces/*/endpoints",
  Event: "/api/v1/namespaces/*/events",
  Namespace: "/api/v1/namespaces",
  Node: "/api/v1/nodes",
  PersistentVolume: "/api/v1/persistentvolumes",
  PersistentVolumeClaim: "/api/v1/namespaces/*/persistentvolumeclaims",
  Pod: "/api/v1/namespaces/*/pods",
  Secret: "/api/v1/namespaces/*/secrets",
  ServiceAccount: "/api/v1/namespaces/*/serviceaccounts",
  DaemonSet: "/apis/apps/v1/namespaces/*/daemonsets",
  Deployment: "/apis/apps/v1/namespaces/*/deployments",
  StatefulSet: "/apis/apps/v1/namespaces/*/statefulsets",
  NetworkPolicy: "/apis/networking.k8s.io/v1/namespaces/*/networkpolicies",
  ResourceQuota: "/api/v1/namespaces/*/resourcequotas",
  Lease: "/apis/coordination.k8s.io/v1/namespaces/*/leases",
  ClusterRole: "/apis/rbac.authorization.k8s.io/v1/clusterroles",
  ClusterRoleBinding: "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
  Role: "/apis/rbac.authorization.k8s.io/v1/namespaces/*/roles",
  RoleBinding: "/apis/rbac.authorization.k8s.io/v1/namespaces/*/rolebindings",
  CSIDriver: "/apis/storage.k8s.io/v1/csidrivers",
  CSINode: "/apis/storage.k8s.io/v1/csinodes",
  CSIStorageCapacity: "/apis/storage.k8s.io/v1/namespaces/*/csistoragecapacities",
  VolumeSnapshot: "/apis/snapshot.storage.k8s.io/v1/namespaces/*/volumesnapshots",
  VolumeSnapshotClass: "/apis/snapshot.storage.k8s.io/v1/volumesnapshotclasses",
  VolumeSnapshotContent: "/apis/snapshot.storage.k8s.io/v1/volumesnapshotcontents",
  StorageClass: "/apis/storage.k8s.io/v1/storageclasses",
  ValidatingWebhookConfiguration: "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
  VolumeAttachment: "/apis/storage.k8s.io/v1/volumeattachments",
};

/** `key` is `name`, `namespace/name`, or `namespace/` for a collection. */
export function pathOf(kind, key = "") {
  const [name, namespace] = key.split("/").toReversed();
  const collection = COLLECTIONS[kind].replace("/namespaces/*", namespace ? `/namespaces/${namespace}` : "");
  return name ? `${collection}/${name}` : collection;
}

export function kubeApi({ server, ca, token }) {
  // The API server closes an idle connection after 90 s, which could strike a request that has just taken it.
  const agent = new https.Agent({ ca, keepAlive: true, maxSockets: 32, timeout: 30_000 });

  const request = (method, path, body, type = "application/json") =>
    new Promise((resolve, reject) => {
      const text = body === undefined ? "" : JSON.stringify(body);
      const headers = {
        authorization: `Bearer ${token}`,
        "content-type": type,
        "content-length": Buffer.byteLength(text),
      };
      const onReply = async (reply) => {
        const answer = Buffer.concat(await reply.toArray()).toString();
        if (reply.statusCode >= 400) {
          throw Object.assign(new Error(`${method} ${path}: ${answer}`), { status: reply.statusCode });
        }
        return reply.headers["content-type"]?.includes("json") ? JSON.parse(answer) : answer;
      };
      https
        .request(server + path, { method, agent, headers }, (reply) => resolve(onReply(reply)))
        .on("error", reject)
        .end(text);
    });
  const unlessMissing = (error) => (error.status === 404 ? undefined : Promise.reject(error));

  return {
    request,
    create: (object) => request("POST", pathOf(object.kind, `${object.metadata.namespace ?? ""}/`), object),
    get: (kind, key) => request("GET", pathOf(kind, key)).catch(unlessMissing),
    list: async (kind, namespace = "", query = "") =>
      (await request("GET", `${pathOf(kind, `${namespace}/`)}?${query}`)).items,
    /** A merge patch. Append `/status` with `subresource`. */
    patch: (kind, key, patch, subresource = "") =>
      request("PATCH", pathOf(kind, key) + subresource, patch, "application/merge-patch+json"),
    delete: (kind, key, options) => request("DELETE", pathOf(kind, key), options).catch(unlessMissing),
    close: () => agent.destroy(),
  };
}
