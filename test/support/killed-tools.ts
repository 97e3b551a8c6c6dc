// Runs an operator's tool behind a proxy for the API server, to learn its writes or to act straight after one.
import { join } from "node:path";
import { writeKubeconfig } from "./control-plane.ts";
import { runStowage, startController } from "./process.ts";
import { proxyApiServer } from "./proxy.ts";
import { unique } from "./rig.ts";

const isWrite = ({ method, query }) => method !== "GET" && !query.has("dryRun");

async function throughProxy(rig, use) {
  const proxy = await proxyApiServer(rig.cluster);
  const access = { ...rig.cluster.access, server: proxy.url };
  const KUBECONFIG = writeKubeconfig(join(rig.cluster.folder, unique("kubeconfig")), access);
  try {
    return await use(proxy, rig.env({ KUBECONFIG, POD_NAMESPACE: rig.namespace }));
  } finally {
    await proxy.close();
  }
}

export const kill = (command) => command.kill();

/** `stepOf` says what a write does, in words that are the same for every claim. */
export function toolSteps(tool, stepOf) {
  return {
    /** The steps of a run that succeeds. */
    stepsOf: (rig, args) =>
      throughProxy(rig, async (proxy, env) => {
        const { code, stdout, stderr } = await runStowage([tool, ...args], env);
        if (code !== 0) throw new Error(stdout + stderr);
        return [...new Set(proxy.calls.filter((call) => isWrite(call) && call.reply?.status < 300).map(stepOf))];
      }),
    /** Runs `act` once the step has taken effect, and before the command hears of it. Resolves with the exit code. */
    atStep: (rig, args, step, act) =>
      throughProxy(rig, (proxy, env) => {
        const command = startController(env, { args: [tool, ...args] });
        const after = async (call) => call.reply.status < 300 && act(command);
        proxy.intercept((call) => isWrite(call) && stepOf(call) === step && { after: () => after(call) });
        return command.exited;
      }),
  };
}

/** Only a run that finds its new claim unbound asks Kubernetes to look at it again, so that write has no crash point. */
export function bindingToolSteps(tool, stepOf) {
  const { stepsOf, atStep } = toolSteps(tool, stepOf);
  return {
    stepsOf: async (rig, args) => (await stepsOf(rig, args)).filter((step) => step !== "PATCH persistentvolumeclaims"),
    atStep,
  };
}
