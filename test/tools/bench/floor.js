// The least that any provisioner must do: watch claims, and write a PV for each. No back end and no safety.
// With --intent it first writes an intent on the claim, which shows what that one write costs the control plane.
import { readFileSync } from "node:fs";
import https from "node:https";
import { createInterface } from "node:readline";

const { clusters, users } = JSON.parse(readFileSync(process.env.KUBECONFIG, "utf8"));
const { server, "certificate-authority-data": ca } = clusters[0].cluster;
const options = {
  agent: new https.Agent({ ca: atob(ca), keepAlive: true, maxSockets: 17 }),
  headers: { authorization: `Bearer ${users[0].user.token}` },
};
const served = new Set();
const INTENT = "stowage.internal/intent-floor";

function send(method, path, type, body) {
  const headers = { ...options.headers, "content-type": type };
  return new Promise((resolve) =>
    https
      .request(`${server}/api/v1/${path}`, { ...options, method, headers }, (reply) => resolve(reply.resume()))
      .end(JSON.stringify(body)),
  );
}

async function serve({ metadata: { name, namespace, uid, annotations }, spec }) {
  if (annotations?.["volume.beta.kubernetes.io/storage-provisioner"] !== process.env.PROVISIONER_NAME) return;
  if (served.has(uid)) return;
  served.add(uid);
  if (process.argv.includes("--intent")) {
    const intent = { metadata: { finalizers: [INTENT], annotations: { [INTENT]: "{}" } } };
    await send(
      "PATCH",
      `namespaces/${namespace}/persistentvolumeclaims/${name}`,
      "application/strategic-merge-patch+json",
      intent,
    );
  }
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
  await send("POST", "persistentvolumes", "application/json", volume);
}

function watch() {
  https.get(`${server}/api/v1/persistentvolumeclaims?watch=true`, options, (reply) => {
    console.log('{"msg":"provisioning"}');
    createInterface({ input: reply })
      .on("line", (line) => {
        const { type, object } = JSON.parse(line);
        if (type !== "ERROR") void serve(object);
      })
      .on("close", watch);
  });
}
watch();
