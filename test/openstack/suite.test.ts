import { describeBackend } from "../backends/backend-suite.ts";
import { disturbNext, startProxiedProject } from "./setup.ts";

describeBackend(
  "cinder",
  async () => {
    const { project, proxy, conf, close } = await startProxiedProject();
    return {
      parameters: { type: "fast" },
      credentials: { "cloud.conf": conf() },
      wrongCredentials: { "cloud.conf": conf({ password: "not the password" }) },
      secrets: project.secrets,
      volumeIds: async () => (await project.volumes()).map(({ id }) => id),
      plantForeign: async () => (await project.plant()).id,
      removeBehindBack: project.removeBehindBack,
      loseNextReply: (change) => disturbNext(proxy, change, { drop: "after" }),
      loseNextCreateRequest: () => disturbNext(proxy, "create", { drop: "before" }),
      delayNextCreate: (arrival) => disturbNext(proxy, "create", { before: () => arrival }),
      async addMachine() {
        const { id } = await project.addVm();
        return { id, node: { providerId: `openstack:///${id}` } };
      },
      powerOff: (id) => project.command(id, "os-stop", "SHUTOFF"),
      removeMachine: project.removeVm,
      stop: close,
    };
  },
  { attaches: true },
);
