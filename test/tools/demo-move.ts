// The demo of a move and an undelete with data. It runs a real kubelet, and so needs root.
import { isWhole } from "../support/played-moves.ts";
import { cleanUp, REAL_IMAGE, startEngineCluster, startWriter } from "../support/real-moves.ts";
import { until } from "../support/wait.ts";
import { say, showing } from "./demo-console.ts";

async function tour(rig, box) {
  const show = showing(rig);
  say("A StatefulSet writes five numbered, synced records a second.");
  const writer = await startWriter(rig, box.mkdir("records"));
  async function showRecords() {
    const before = await until("a record", () => writer.acknowledged().length);
    await until("more records", () => writer.acknowledged().length > before + 2);
    const numbers = writer.acknowledged().map(([number]) => number);
    const lost = numbers.length - new Set(numbers).size;
    console.log(`The pod has written record ${numbers.at(-1)}. Records lost so far: ${lost}.`);
  }
  await showRecords();
  await show("stowage list");

  say("Its claim moves to a smaller volume of another class.");
  await show(`stowage move demo/data-db-0 --to other --size 1Gi ${REAL_IMAGE.join(" ")} --apply`);
  await showRecords();
  await show("stowage list");

  say("The namespace is deleted by mistake, and comes back.");
  const pv = await rig.bound(writer.claim);
  await show("kubectl delete namespace demo");
  await rig.event(pv, "VolumeKept");
  await show("stowage undelete --all -n demo --apply");
  await isWhole(rig, await rig.api.create(writer.object));
  await showRecords();
}

export async function tourOfMove(interrupted) {
  if (process.getuid() !== 0) throw new Error("--move runs kubelet and mounts disks, so it needs root.");
  console.log("# Starting a control plane, kubelet, containerd, a simulated oVirt engine and Stowage.");
  const cleanUps = [];
  try {
    const names = { name: "example.org/stowage", namespace: "storage", tenant: "demo", storageClass: { name: "old" } };
    const { rig, boxes } = await startEngineCluster(1, cleanUps, { ...names, env: { KEEP_DELETED_FOR: "72h" } });
    await Promise.race([tour(rig, boxes[0]), interrupted]);
  } finally {
    await cleanUp(cleanUps)();
  }
}
