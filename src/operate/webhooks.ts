// An admission webhook whose server has gone refuses every write that it matches. Dry runs show whether one does.
import { failed, isFailure, outcomeOf, type Entry } from "../cluster/findings.ts";
import type { ClusterView } from "../cluster/view.ts";
import { uncallableWebhook } from "../kube/errors.ts";
import { targetOf } from "../kube/objects.ts";
import { CLAIMS, PVS } from "../kube/resources.ts";
import type { Claim } from "../records/claim.ts";
import { KEYS } from "../records/keys.ts";

const TRIAL_PV = {
  metadata: { generateName: "stowage-dry-run-" },
  spec: { capacity: { storage: "1Gi" }, accessModes: ["ReadWriteOnce"] },
};

/** Tries the writes that provisioning makes. `claim` is the one to try them on; any of ours if it is absent. */
export async function checkWebhooks(view: ClusterView, claim = anyOwnClaim(view)): Promise<Entry[]> {
  const { client, names } = view;
  const csi = { driver: names.csiDriver ?? "stowage.internal", volumeHandle: "dry-run" };
  const trials = [
    client.rehearseCreate({ resource: PVS }, { ...TRIAL_PV, spec: { ...TRIAL_PV.spec, csi } }),
    ...(claim
      ? [client.rehearsePatch(targetOf(CLAIMS, claim), { metadata: { annotations: { [KEYS.classSeen]: "" } } })]
      : []),
  ];
  const failures = (await Promise.all(trials.map(outcomeOf))).filter(isFailure);
  const byWebhook = new Map(failures.map((failure) => [uncallableWebhook(failure.message), failure]));
  return [...byWebhook].flatMap(([webhook, failure]) => {
    if (!webhook) return [];
    const isLeftOver = view.backendTypes.some(({ replacedDriver }) => replacedDriver.webhook === webhook);
    const fix = isLeftOver ? `It is left over from a removed driver: ${deleteWebhookCommand(webhook)}` : failure.fix;
    return { group: "Admission webhooks", subject: webhook, code: "webhook", ...failed(failure.with({ fix })) };
  });
}

export function deleteWebhookCommand(name: string): string {
  return `kubectl delete validatingwebhookconfiguration ${name}`;
}

function anyOwnClaim(view: ClusterView): Claim | undefined {
  return [...view.claims.values()].find((claim) => view.ownClassOf(claim));
}
