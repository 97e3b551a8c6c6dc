import { beforeAll, inject, test } from "vitest";
import { startControlPlane } from "./control-plane.ts";
import { checkInvariants } from "./invariants.ts";
import { deploy } from "./rig.ts";

let ownCluster;

/** Gives this file's scenarios a control plane of their own, so that they may use well-known provisioner names.
 * `addOn` starts more in it, and resolves with what stops that. Returns a function that gives its `info`. */
export function useOwnControlPlane(addOn = async (_info) => () => {}) {
  beforeAll(async () => {
    const controlPlane = await startControlPlane();
    ownCluster = { ...controlPlane.info, isShared: true };
    const stop = await addOn(ownCluster);
    return () => (stop(), controlPlane.stop());
  });
  return () => ownCluster;
}

/**
 * A test on the shared control plane. `stage(options)` deploys a rig. When the body ends, the invariants are checked
 * on every rig, given what the body has put in `rig.expected` (see `violations`).
 */
export function scenario(title, body, options = {}) {
  test.concurrent(title, options, async ({ expect, skip, onTestFinished }) => {
    const rigs = [];
    const stage = async (options, cluster = ownCluster ?? inject("cluster")) => {
      const rig = await deploy(cluster, options);
      rigs.push(Object.assign(rig, { expected: { retained: [], doomed: [], pending: [] } }));
      return rig;
    };
    try {
      await body({ stage, expect, skip, onTestFinished });
      for (const rig of rigs) await checkInvariants(rig, rig.expected);
    } finally {
      await Promise.all(rigs.map((rig) => rig.close()));
    }
  });
}
