import { codeLoadedBy } from "../support/loaded-code.ts";
import { scenario } from "../support/scenario.ts";

/** Words that only the code which talks to each back end has. */
const MARKS = {
  "heketi-block": "already in use",
  ovirt: "status=locked",
  cinder: "/snapshots/detail",
  vsphere: "PbmQueryProfile",
};

for (const backend of ["heketi-block", "ovirt", "vsphere"]) {
  scenario(`a controller whose class uses ${backend} loads no other back end's code`, async ({ stage, expect }) => {
    const rig = await stage({ backend, start: false });
    const code = await codeLoadedBy(async (env) => {
      await rig.start(env);
      await rig.provision();
      await rig.stowage.stop();
    });
    expect(Object.keys(MARKS).filter((name) => code.includes(MARKS[name]))).toEqual([backend]);
    await rig.start();
  });
}
