// What the guest's tests do with claims and pods.
import { volumeConditions } from "../support/claim-conditions.ts";
import { PATIENTLY } from "../support/guest/node.ts";
import { unique } from "../support/rig.ts";
import { until } from "../support/wait.ts";

/** A claim of a class like the walkthrough's, with these parameters besides. */
export async function iscsiClaim({ rig }, parameters = {}, spec = {}) {
  const storageClassName = unique("class");
  await rig.putClass({ name: storageClassName, parameters: { restsecretname: "heketi", ...parameters } });
  return rig.provision({ storageClassName, ...spec });
}

/** Asks for a size, and waits until the claim reports it. */
export async function grow({ rig }, claim, storage) {
  await rig.patch(claim, { spec: { resources: { requests: { storage } } } });
  return rig.when(
    claim,
    (latest) => latest.status.capacity.storage === storage && !volumeConditions(latest).length,
    PATIENTLY,
  );
}

export const gibAt = async (pod, path) =>
  Math.round((await pod.shell(`echo $(( $(stat -f -c '%b * %S' ${path}) ))`)) / 2 ** 30);

/** Waits for an event on a claim or a pod, from anyone. */
export function eventOn({ rig }, object, reason, pattern = /./) {
  const query = `fieldSelector=involvedObject.name=${object.name ?? object.metadata.name},reason=${reason}`;
  const find = async () =>
    (await rig.api.list("Event", rig.tenant, query)).find(({ message }) => pattern.test(message));
  return until(`${reason} like ${pattern}`, find, PATIENTLY);
}

/** Waits until a tool's problems are as `test` wants them, and returns them. */
export function problemsOf({ rig }, args, test) {
  let problems;
  const look = async () => {
    problems = JSON.parse((await rig.cli([...args, "--json"])).stdout).entries.filter(
      ({ status }) => status === "problem",
    );
    return test(problems) && problems;
  };
  return until(`stowage ${args.join(" ")}`, look, { ...PATIENTLY, interval: 2_000 }).catch((error) => {
    throw new Error(`${error.message}: ${JSON.stringify(problems)}`);
  });
}

export const metricIs = ({ plugin }, name, value) =>
  until(`${name} to be ${value}`, async () => (await plugin.metric(`stowage_node_${name}`)) === value, PATIENTLY);

/** Waits until the node has no session with the volume's target, and nothing mounted of it. */
export function loggedOut({ guest }, { spec: { iscsi } }) {
  const traces = () =>
    guest.shell('grep -l "$1" /sys/class/iscsi_session/*/targetname /proc/1/mounts 2>&- || true', iscsi.iqn);
  return until("kubelet to log out", async () => (await traces()) === "", PATIENTLY);
}
