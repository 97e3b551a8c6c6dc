import { randomUUID } from "node:crypto";
import { GENERATIONS, idOf } from "../../../src/backends/ovirt/identity.ts";
import { startEngine } from "../ovirt/simulator.ts";

export default {
  start: startEngine,
  credentials: ({ credentials, url }) => ({ ...credentials, ovirt_url: url }),
  parameters: (_, secret) => ({ storageDomainName: "nfs", secretName: secret.name, secretNamespace: secret.namespace }),
  title: "a simulated oVirt engine",
  servesTls: true,
  nodeSpec: () => ({}),
  powerOff: (sim, vm) => sim.setVmStatus(vm.id, "down"),
  powerOn: (sim, vm) => sim.setVmStatus(vm.id, "up"),
  gib: 2 ** 30,
  landmarks: {
    create: /^POST \/ovirt-engine\/api\/disks$/,
    delete: /^DELETE .*\/disks\/:id$/,
    expand: /^PUT .*\/disks\/:id$/,
    modify: /^PUT .*\/disks\/:id$/,
    attach: /^POST .*diskattachments$/,
    detach: /^DELETE .*diskattachments\/:id$/,
  },
  copyLandmarks: {
    snapshot: /^POST .*\/copy$/,
    "delete snapshot": /^DELETE .*\/disks\/:id$/,
    restore: /^POST .*\/copy$/,
    clone: /^POST .*\/copy$/,
  },
  addAttribute({ domains }) {
    const profile = { id: randomUUID(), name: "gold" };
    domains.find(({ name }) => name === "nfs").profiles.push(profile);
    return { parameters: { diskProfileName: profile.name }, shown: { profile } };
  },
  describeCall: ({ path }) => ({ isShared: path.includes("/sso/") }),
  // A disk's id is derived, so it is asked for before any reply has shown it.
  idsOf: ({ history }, owner) => [
    ...GENERATIONS.map((generation) => idOf("disk", owner, generation)),
    ...history.filter(({ name }) => name.endsWith(owner.uid)).map(({ id }) => id),
  ],
  plantLookalike: (sim, { metadata }) => sim.plant({ name: `pvc-${metadata.uid}` }),
};
