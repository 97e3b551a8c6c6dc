import type { V1PersistentVolumeClaim } from "@kubernetes/client-node";
import { Failure } from "../base/failure.ts";
import type { ClusterView } from "../cluster/view.ts";
import { tolerate } from "../kube/errors.ts";
import { CLAIMS } from "../kube/resources.ts";
import { noteRebinding } from "../records/migration.ts";
import { poll } from "./poll.ts";

const LOOKS_BEFORE_RETRY = 3;

/**
 * Binds a PV to the claim that it is reserved for, which is created if `newClaim` is given. The PV is there first, so
 * no provisioner makes an empty volume for that claim. It resolves with the name of the PV that the claim has got.
 */
export async function bindReserved(
  { client, claims, pvs, caller }: ClusterView,
  { pvName, claimKey, newClaim }: { pvName: string; claimKey: string; newClaim?: V1PersistentVolumeClaim },
  timeoutMs: number,
): Promise<string | undefined> {
  const [namespace = "", name = ""] = claimKey.split("/");
  async function until<T>(look: () => Promise<T | undefined | false>): Promise<T> {
    const result = await poll({ timeoutMs }, look);
    if (result) return result;
    throw new Failure("Timeout", `Kubernetes has not bound claim ${claimKey} to PV ${pvName} in time`, {
      fix: `Check kube-controller-manager, and see stowage explain pv/${pvName}. Then run this again.`,
    });
  }

  caller.progress(`Waiting for Kubernetes to bind claim ${claimKey}`);
  // Kubernetes looks at a claim again only after 15 s if it did not know the PV as reserved the first time.
  const pv = await until(async () => {
    const latest = await pvs.fetch({ name: pvName }, {});
    return ["Available", "Bound"].includes(latest?.details?.phase ?? "") && latest;
  });
  const waiting = claims.get(claimKey);
  if (newClaim) await client.create({ resource: CLAIMS, namespace }, newClaim).catch(tolerate(409));
  else if (waiting && waiting.phase !== "Bound") await claims.edit(waiting, noteRebinding(pv), {});

  let looks = 0;
  const bound = await until(async () => {
    const latest = await claims.fetch({ namespace, name }, {});
    // A bind that has met another write to the PV is tried again only after 15 s, or when the claim changes.
    if (latest?.phase === "Pending" && ++looks === LOOKS_BEFORE_RETRY)
      await claims.edit(latest, noteRebinding(pv), {}).catch(tolerate(404));
    return latest?.phase === "Bound" && latest;
  });
  return bound.volumeName;
}
