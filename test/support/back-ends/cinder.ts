import { startOpenStack } from "../openstack/cloud.ts";
import { cloudConf, startProject } from "../openstack/project.ts";

/** Logins, version documents, and the lists that serve many claims at once. */
const isShared = ({ path, query }) =>
  path.startsWith("/identity/") || path.endsWith("/") || (path.endsWith("/detail") && !query.has("metadata"));

export default {
  async start({ tls } = {}) {
    const cloud = await startOpenStack();
    const project = await startProject(cloud.info, { tls });
    return { ...project, close: () => project.close().then(cloud.stop) };
  },
  credentials: (sim) => ({ "cloud.conf": cloudConf(sim), ...(sim.ca && { "ca.crt": sim.ca }) }),
  parameters: (_, secret) => ({ backend: "cinder", secretName: secret.name, secretNamespace: secret.namespace }),
  title: "a real OpenStack",
  isHeavy: true,
  servesTls: true,
  nodeSpec: ({ id }) => ({ providerID: `openstack:///${id}` }),
  powerOff: (sim, { id }) => sim.command(id, "os-stop", "SHUTOFF"),
  powerOn: (sim, { id }) => sim.command(id, "os-start", "ACTIVE"),
  gib: 2 ** 30,
  makesSpareVolumes: true,
  slowness: 4,
  landmarks: {
    create: /^POST \/volume\/v3\/volumes$/,
    delete: /^DELETE .*\/volumes\/:id$/,
    expand: /^POST .*\/volumes\/:id\/action$/,
    attach: /^POST .*os-volume_attachments$/,
    detach: /^DELETE .*os-volume_attachments\/:id$/,
  },
  copyLandmarks: {
    snapshot: /^POST \/volume\/v3\/snapshots$/,
    "delete snapshot": /^DELETE .*\/snapshots\/:id$/,
    restore: /^POST \/volume\/v3\/volumes$/,
    clone: /^POST \/volume\/v3\/volumes$/,
  },
  describeCall: (call) => ({ isShared: isShared(call) }),
  idsOf: ({ history }, { uid }) => history.filter(({ name }) => name?.endsWith(uid)).map(({ id }) => id),
  plantLookalike: (sim, { metadata: { uid } }) =>
    sim.plant({ name: `pvc-${uid}`, metadata: { "stowage.internal/owner": `0ther000:${uid}` } }),
  /** For a moment the storage fails every create, and the hypervisor every attach. */
  armFaults(sim) {
    for (const step of ["create", "attach"]) setTimeout(sim.fault(step, "fail"), 3_000).unref();
  },
};
