// Removes what a rig leaves in a shared cluster. Every process that a later test starts would list it all.
import { mapLimited } from "../../src/base/async.ts";
import { pathOf } from "./kube-api.ts";

export async function sweep({ api, name, namespace, tenant, nodes }) {
  const driver = name.replace("/", ".");
  const isOwn = {
    VolumeAttachment: ({ spec }) => spec.attacher === driver,
    PersistentVolume: ({ metadata, spec }) =>
      spec.claimRef?.namespace === tenant || metadata.annotations?.["pv.kubernetes.io/provisioned-by"] === name,
    StorageClass: ({ provisioner }) => provisioner === name,
  };
  const remove = async (kind, key, { finalizers } = {}) => {
    const left = await api.delete(kind, key);
    if (finalizers && left?.metadata.deletionTimestamp) await api.patch(kind, key, { metadata: { finalizers: null } });
  };
  const removeAll = (kind, objects) =>
    mapLimited(objects, 8, ({ metadata }) =>
      remove(kind, [metadata.namespace, metadata.name].filter(Boolean).join("/"), metadata).catch(() => {}),
    );

  await removeAll("Node", nodes);
  await removeAll("PersistentVolumeClaim", await api.list("PersistentVolumeClaim", tenant));
  for (const [kind, test] of Object.entries(isOwn)) await removeAll(kind, (await api.list(kind)).filter(test));
  await Promise.all([
    ...["Lease", "ConfigMap"].map((kind) => api.request("DELETE", pathOf(kind, `${namespace}/`))),
    // The API server has no index of events, so it reads them all for each test that looks for one.
    ...[namespace, tenant].map((home) => api.request("DELETE", pathOf("Event", `${home}/`))),
    api.request("DELETE", `${pathOf("Event", "default/")}?fieldSelector=${encodeURIComponent(`source=${name}`)}`),
    api.delete("ClusterRoleBinding", `stowage-${namespace}`),
  ]);
}
