// Runs Stowage from a claim to its clean-up, on a real control plane.
import { once } from "node:events";
import { dirname } from "node:path";
import { parseArgs } from "node:util";
import { BACK_ENDS } from "../support/back-ends.ts";
import { setup as build } from "../support/build.ts";
import { startControlPlane } from "../support/control-plane.ts";
import { addMachine, requestAttachment } from "../support/machines.ts";
import { deploy, volumeIdOf } from "../support/rig.ts";
import { say, showing } from "./demo-console.ts";
import { tourOfMove } from "./demo-move.ts";

const USAGE = `Usage: npm run demo -- [--backend ${Object.keys(BACK_ENDS).join("|")}] [--keep] [--move]`;
const NAME = "example.org/stowage";

function readFlags() {
  const options = {
    backend: { type: "string", default: "heketi-block" },
    keep: { type: "boolean" },
    move: { type: "boolean" },
  } as const;
  try {
    const { backend, ...switches } = parseArgs({ options }).values;
    if (backend.toLowerCase() in BACK_ENDS) return { backend: backend.toLowerCase(), ...switches };
  } catch {
    // The usage line says all that the parser's message would.
  }
  console.error(USAGE);
  return process.exit(2);
}

async function tour(rig) {
  const show = showing(rig);
  const showBackEnd = async () =>
    console.log(`The back end holds: ${(await rig.sim.volumes()).map(({ name }) => name).join(", ") || "nothing"}`);

  say("A 10Gi claim, for a class whose Secret does not exist yet.");
  const claim = await rig.claim({ name: "data", size: "10Gi" });
  await rig.event(claim, "ProvisioningFailed");
  await show("kubectl -n demo get pvc");

  say("The Secret is created, and the claim binds by itself.");
  await rig.putSecret();
  const pv = await rig.bound(claim);
  await rig.event(claim, "ProvisioningSucceeded");
  await show("kubectl -n demo get pvc");
  await show(
    `kubectl -n demo get events --field-selector source=${NAME} --sort-by=.metadata.resourceVersion -o custom-columns=REASON:.reason,MESSAGE:.message`,
  );
  await showBackEnd();

  if (rig.descriptor.nodeSpec) {
    say("Kubernetes asks for the disk on a node, and later lets it go.");
    const { vm, node } = await addMachine(rig);
    const attachment = await requestAttachment(rig, pv, node);
    await rig.when(attachment, ({ status }) => status.attached);
    await show("kubectl get volumeattachments");
    console.log(
      `The node is VM ${vm.id}; the disk is on: ${(await rig.sim.volumes()).find(({ id }) => id === volumeIdOf(pv)).holders}`,
    );
    await rig.delete(attachment);
    await rig.gone(attachment);
  }

  say("The claim is deleted by mistake. With KEEP_DELETED_FOR=72h, its volume outlasts it.");
  await show("kubectl -n demo delete pvc data");
  await rig.event(pv, "VolumeKept");
  await show("stowage list");
  await show("stowage undelete demo/data --apply");

  say("It is deleted on purpose, and its volume is destroyed early.");
  await show("kubectl -n demo delete pvc data");
  await rig.when(pv, ({ status }) => status.phase === "Released");
  await show(`stowage purge ${pv.metadata.name} --apply`);
  await rig.gone(pv);
  await show("kubectl get pv");
  await showBackEnd();
}

const { backend, keep, move } = readFlags();
const interrupted = Promise.race([once(process, "SIGINT"), once(process, "SIGTERM")]);
build();
if (move) {
  await tourOfMove(interrupted);
  process.exit();
}
console.log(`# Starting etcd, kube-apiserver, the controller manager, ${BACK_ENDS[backend].title} and Stowage.`);
const cluster = await startControlPlane();
let rig;
try {
  const options = {
    backend,
    name: NAME,
    namespace: "storage",
    tenant: "demo",
    storageClass: { name: backend },
    secret: false,
    env: { KEEP_DELETED_FOR: "72h" },
  };
  rig = await deploy(cluster.info, options);
  await Promise.race([tour(rig), interrupted]);
  if (keep) {
    say(`Still running, with StorageClass ${backend}. Ctrl-C stops it. In another terminal:`);
    console.log(`export KUBECONFIG=${cluster.info.kubeconfig} PATH=${dirname(cluster.info.programs.kubectl)}:$PATH`);
    await interrupted;
  }
} finally {
  await rig?.close();
  await cluster.stop();
}
process.exit();
