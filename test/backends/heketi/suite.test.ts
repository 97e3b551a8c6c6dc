import { startHeketi } from "../../support/heketi/simulator.ts";
import { describeBackend } from "../backend-suite.ts";

const KINDS = [
  { kind: "block", path: "/blockvolumes", parameters: { restsecretname: "heketi" } },
  { kind: "file", path: "/volumes", parameters: { backend: "heketi-file", secretName: "heketi" } },
];

for (const { kind, path, parameters } of KINDS) {
  describeBackend(`heketi-${kind}`, async () => {
    const heketi = await startHeketi({ jobMs: 10 });
    return {
      parameters: { resturl: heketi.url, ...parameters },
      credentials: { key: heketi.key },
      wrongCredentials: { key: "not the key" },
      secrets: heketi.secrets,
      volumeIds: () => heketi.volumes().map(({ id }) => id),
      plantForeign: () => heketi.plant({ kind }).id,
      removeBehindBack: heketi.removeBehindBack,
      loseNextReply: (change) => heketi.inject({ method: change === "delete" ? "DELETE" : "POST", drop: "after" }),
      delayNextCreate(arriveAfter) {
        const fault = heketi.inject({ method: "POST", path, arriveAfter });
        return () => fault.hits;
      },
      loseNextCreateRequest: () => heketi.inject({ method: "POST", path, drop: "before" }),
      stop: heketi.stop,
    };
  });
}
