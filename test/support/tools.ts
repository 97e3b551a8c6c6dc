// Runs the operator's tools against a rig.
import { expect } from "vitest";

/** The environment of the controller's pod: its service account, with exactly the shipped RBAC. */
export const asController = (rig) => ({ KUBECONFIG: rig.kubeconfig() });

/** Runs a tool with --json, and checks what every report must satisfy. */
export async function report(rig, args, env) {
  const { code, stdout, stderr } = await rig.cli([...args, "--json"], env);
  if (!stdout) throw new Error(`stowage ${args.join(" ")} exited with ${code}: ${stderr}`);
  const { entries, ...head } = JSON.parse(stdout);
  const problems = entries.filter(({ status }) => status === "problem");
  expect(head).toMatchObject({ format: 1, command: args[0], ok: problems.length === 0 });
  expect(code).toBe(problems.length === 0 ? 0 : 1);
  expect(problems.filter(({ fix }) => !fix)).toEqual([]);
  expect(rig.sim.secrets().filter((secret) => secret && (stdout + stderr).includes(secret))).toEqual([]);
  return {
    ...head,
    entries,
    problems,
    withCode: (wanted) => entries.filter((entry) => entry.code === wanted),
    about: (subject) => entries.find((entry) => entry.subject.split(" ")[0] === subject),
  };
}

/** A pod that no kubelet runs, which is enough to use a claim. */
export async function podUsing(rig, claim, fields?) {
  const { name, namespace } = claim.metadata;
  await rig.when({ kind: "ServiceAccount", metadata: { namespace, name: "default" } }, () => true);
  const spec = {
    containers: [{ name: "app", image: "app" }],
    volumes: [{ name: "data", persistentVolumeClaim: { claimName: name } }],
    ...fields,
  };
  return rig.api.create({ apiVersion: "v1", kind: "Pod", metadata: { namespace, name: `user-of-${name}` }, spec });
}

/** Deletes a PV, or a claim, whatever holds it. */
export async function forceDelete(rig, object) {
  await rig.delete(object);
  await rig.patch(object, { metadata: { finalizers: null } }).catch((error) => expect(error.status).toBe(404));
  await rig.gone(object);
}
