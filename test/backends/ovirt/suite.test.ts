import { startEngine } from "../../support/ovirt/simulator.ts";
import { describeBackend } from "../backend-suite.ts";

describeBackend("ovirt", async () => {
  const engine = await startEngine();
  return {
    parameters: { storageDomainName: "nfs" },
    credentials: engine.credentials,
    wrongCredentials: { ...engine.credentials, ovirt_password: "not the password" },
    secrets: engine.secrets,
    volumeIds: () => engine.volumes().map(({ id }) => id),
    plantForeign: () => engine.plant({ name: "someone-elses" }).id,
    removeBehindBack: engine.removeBehindBack,
    loseNextCreateReply: () => engine.inject({ method: "POST", path: "/disks", drop: "after" }),
    loseNextCreateRequest: () => engine.inject({ method: "POST", path: "/disks", drop: "before" }),
    stop: engine.stop,
  };
});
