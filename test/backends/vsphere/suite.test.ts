import { beforeAll, expect, onTestFinished } from "vitest";
import { credentialsOf, startVcenter } from "../../support/vsphere/simulator.ts";
import { installVcsim } from "../../support/vsphere/vcsim.ts";
import { describeBackend } from "../backend-suite.ts";

const METHODS = {
  create: "CreateDisk_Task",
  expand: "ExtendDisk_Task",
  delete: "DeleteVStorageObject_Task",
  attach: "ReconfigVM_Task",
  detach: "ReconfigVM_Task",
};

beforeAll(installVcsim);

describeBackend(
  "vsphere",
  async () => {
    const vcenter = await startVcenter();
    onTestFinished(async () => {
      await vcenter.close();
      expect([...vcenter.malformed, ...vcenter.failedTasks()]).toEqual([]);
    });
    return {
      parameters: { datastore: "shared" },
      credentials: credentialsOf(vcenter),
      wrongCredentials: credentialsOf({ ...vcenter, password: "not the password" }),
      secrets: vcenter.secrets,
      volumeIds: () => vcenter.volumes().map(({ id }) => id),
      plantForeign: async () => (await vcenter.plant()).id,
      removeBehindBack: vcenter.removeBehindBack,
      loseNextReply: (change) => vcenter.inject({ method: METHODS[change], drop: "after" }),
      loseNextCreateRequest: () => vcenter.inject({ method: METHODS.create, drop: "before" }),
      delayNextCreate(arriveAfter) {
        const fault = vcenter.inject({ method: METHODS.create, arriveAfter });
        return () => fault.hits;
      },
      async addMachine() {
        const { id } = await vcenter.addVm();
        return { id, node: { systemUuid: id } };
      },
      powerOff: (id) => vcenter.setVmStatus(id, "down"),
      removeMachine: vcenter.removeVm,
      stop: vcenter.stop,
    };
  },
  { attaches: true },
);
