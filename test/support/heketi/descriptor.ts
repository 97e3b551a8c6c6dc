import { startHeketi } from "./simulator.ts";

/** What the descriptors of block and file volumes share. */
export const heketiDescriptor = (kind) => ({
  start: startHeketi,
  credentials: ({ key }) => ({ key }),
  title: "a simulated Heketi",
  gib: 1,
  landmarks: {
    create: /^POST \/(block)?volumes$/,
    delete: /^DELETE \/(block)?volumes\/:id$/,
    expand: /^POST .*expand$/,
  },
  plantLookalike: (sim, { metadata: { namespace, name, uid } }) =>
    sim.plant({ kind, name: `vol_${namespace}_${name}_00000000_${uid}` }),
  armFaults(sim) {
    for (const method of ["POST", "DELETE"]) sim.inject({ method, jobError: "a storage node did not answer" });
  },
});
