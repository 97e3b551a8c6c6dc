// Saves objects and applies them again, as an operator would with kubectl.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { unique } from "./rig.ts";

/** The manifest that `kubectl get -o json` prints. */
export async function save(rig, { kind, metadata: { namespace, name } }) {
  const { stdout } = await rig.shell(`kubectl get ${kind} ${name} ${namespace ? `-n ${namespace}` : ""} -o json`);
  return JSON.parse(stdout);
}

/** Resolves with the new object. */
export async function restore(rig, manifest) {
  const file = join(rig.cluster.folder, `${unique("saved")}.json`);
  writeFileSync(file, JSON.stringify(manifest));
  const { code, stdout, stderr } = await rig.shell(`kubectl apply -f ${file} -o json`);
  if (code !== 0) throw new Error(stderr);
  return JSON.parse(stdout);
}

/** Removes a claim and its PV, and leaves the volume. */
export async function lose(rig, { claim, pv }) {
  await rig.patch(pv, { spec: { persistentVolumeReclaimPolicy: "Retain" } });
  for (const object of [claim, pv]) await rig.delete(object);
  await rig.gone(pv);
}

/** Runs the command with which an event's fix ends. */
export async function follow(rig, { message }, program = "kubectl") {
  const command = message.slice(message.lastIndexOf(`${program} `));
  const result = await (program === "stowage" ? rig.cli(command.split(" ").slice(1)) : rig.shell(command));
  if (result.code !== 0) throw new Error(`${command} failed: ${result.stdout}${result.stderr}`);
}

export const destroyed = (sim) => sim.history.filter(({ event }) => event === "deleted").map(({ id }) => id);
