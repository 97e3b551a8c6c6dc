// The least that any provisioner must do: watch claims, and write a PV for each. No back end and no safety.
import { readFileSync } from "node:fs";
import https from "node:https";
import { createInterface } from "node:readline";

const { clusters, users } = JSON.parse(readFileSync(process.env.KUBECONFIG, "utf8"));
const { server, "certificate-authority-data": ca } = clusters[0].cluster;
const options = {
  agent: new https.Agent({ ca: atob(ca), keepAlive: true, maxSockets: 17 }),
  headers: { authorization: `Bearer ${users[0].user.token}`, "content-type": "application/json" },
};
const served = new Set();

function serve({ metadata: { name, namespace, uid, annotations }, spec }) {
  if (annotations?.["volume.beta.kubernetes.io/storage-provisioner"] !== process.env.PROVISIONER_NAME) return;
  if (served.has(uid)) return;
  served.add(uid);
  const volume = {
    metadata: { name: `pvc-${uid}`, annotations: { "pv.kubernetes.io/provisioned-by": process.env.PROVISIONER_NAME } },
    spec: {
      capacity: spec.resources.requests,
      accessModes: spec.accessModes,
      storageClassName: spec.storageClassName,
      claimRef: { name, namespace, uid },
      iscsi: { targetPortal: "192.0.2.11", iqn: `iqn.2016-12.org.example:${uid}`, lun: 0 },
    },
  };
  https
    .request(`${server}/api/v1/persistentvolumes`, { ...options, method: "POST" }, (reply) => reply.resume())
    .end(JSON.stringify(volume));
}

function watch() {
  https.get(`${server}/api/v1/persistentvolumeclaims?watch=true`, options, (reply) => {
    console.log('{"msg":"provisioning"}');
    createInterface({ input: reply })
      .on("line", (line) => {
        const { type, object } = JSON.parse(line);
        if (type !== "ERROR") serve(object);
      })
      .on("close", watch);
  });
}
watch();
