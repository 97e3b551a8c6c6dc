import { startEngine } from "../../support/ovirt/simulator.ts";
import { describeBackend } from "../backend-suite.ts";

const REQUESTS = {
  create: { method: "POST", path: "/disks" },
  expand: { method: "PUT" },
  delete: { method: "DELETE" },
  attach: { method: "POST", path: /diskattachments/ },
  detach: { method: "DELETE" },
};

describeBackend(
  "ovirt",
  async () => {
    const engine = await startEngine();
    return {
      parameters: { storageDomainName: "nfs" },
      credentials: engine.credentials,
      wrongCredentials: { ...engine.credentials, ovirt_password: "not the password" },
      secrets: engine.secrets,
      volumeIds: () => engine.volumes().map(({ id }) => id),
      plantForeign: () => engine.plant({ name: "someone-elses" }).id,
      removeBehindBack: engine.removeBehindBack,
      loseNextReply: (change) => engine.inject({ ...REQUESTS[change], drop: "after" }),
      delayNextCreate(arriveAfter) {
        const fault = engine.inject({ ...REQUESTS.create, arriveAfter });
        return () => fault.hits;
      },
      addMachine() {
        const { id } = engine.addVm();
        return { id, node: { systemUuid: id } };
      },
      powerOff: (id) => engine.setVmStatus(id, "down"),
      removeMachine: engine.removeVm,
      loseNextCreateRequest: () => engine.inject({ method: "POST", path: "/disks", drop: "before" }),
      stop: engine.stop,
    };
  },
  { attaches: true },
);
