// The least that any driver must do: write a PV for each claim, and mark each attachment as attached. It has no back
// end and no safety.
import { readFileSync } from "node:fs";
import https from "node:https";
import { createInterface } from "node:readline";

const NAME = process.env.PROVISIONER_NAME;
const { clusters, users } = JSON.parse(readFileSync(process.env.KUBECONFIG, "utf8"));
const { server, "certificate-authority-data": ca } = clusters[0].cluster;
const options = {
  agent: new https.Agent({ ca: atob(ca), keepAlive: true }),
  headers: { authorization: `Bearer ${users[0].user.token}` },
};
const ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments";
const served = new Set();

function send(method, path, type, body) {
  const headers = { ...options.headers, "content-type": type };
  https.request(server + path, { ...options, method, headers }, (reply) => reply.resume()).end(JSON.stringify(body));
}

function provision({ metadata: { name, namespace, uid, annotations }, spec }) {
  if (annotations?.["volume.beta.kubernetes.io/storage-provisioner"] !== NAME || spec.volumeName || served.has(uid))
    return;
  served.add(uid);
  send("POST", "/api/v1/persistentvolumes", "application/json", {
    metadata: { name: `pvc-${uid}`, annotations: { "pv.kubernetes.io/provisioned-by": NAME } },
    spec: {
      capacity: spec.resources.requests,
      accessModes: spec.accessModes,
      storageClassName: spec.storageClassName,
      claimRef: { name, namespace, uid },
      csi: { driver: NAME, volumeHandle: uid },
    },
  });
}

function attach({ metadata, spec, status }) {
  if (spec.attacher !== NAME || status.attached) return;
  send("PATCH", `${ATTACHMENTS}/${metadata.name}/status`, "application/merge-patch+json", {
    status: { attached: true },
  });
}

function watch(path, serve) {
  https.get(`${server}${path}?watch=true`, options, (reply) => {
    console.log('{"msg":"provisioning"}');
    createInterface({ input: reply })
      .on("line", (line) => {
        const { type, object } = JSON.parse(line);
        if (type !== "ERROR") serve(object);
      })
      .on("close", () => watch(path, serve));
  });
}
watch("/api/v1/persistentvolumeclaims", provision);
watch(ATTACHMENTS, attach);
