// Gives an existing volume a PV and a claim. Each step follows from what the cluster shows, so a run can be repeated.
import { ANY_FS_TYPE } from "../../access/modes.ts";
import { describeLeftOut } from "../../access/mount-options.ts";
import { Failure } from "../../base/failure.ts";
import { formatQuantity } from "../../base/quantity.ts";
import { backendRefOf } from "../../cluster/endpoints.ts";
import { failed, isFailure, note, ok, outcomeOf, unchecked, type Entry, type Verdict } from "../../cluster/findings.ts";
import { isOthers } from "../../cluster/standings.ts";
import { asCallers, type ClusterView } from "../../cluster/view.ts";
import { hasStatus } from "../../kube/errors.ts";
import { CLAIMS, PVS } from "../../kube/resources.ts";
import { markOwner } from "../../lifecycle/ownership.ts";
import { requireWholeView } from "../audit/inventory.ts";
import { bindReserved } from "../binding.ts";
import { fsTypeOf, planImport, requireClass, type ImportRequest, type Plan } from "./plan.ts";

export async function importVolume(
  view: ClusterView,
  request: ImportRequest,
  { apply, timeoutMs }: { apply: boolean; timeoutMs: number },
): Promise<Entry[]> {
  requireWholeView(view);
  const storageClass = requireClass(view, request.className);
  const { claim } = request;
  const plan = await outcomeOf(planImport(view, storageClass, request));
  if (isFailure(plan)) {
    if (plan.code === "InvalidInput") throw plan;
    return [{ group: "Import", subject: "result", code: "refused", ...failed(asCallers(plan)), facts: { claim } }];
  }

  const { volume, pvName, pv } = plan;
  const backendRef = backendRefOf(storageClass.config);
  const facts = {
    volumeId: volume.id,
    name: volume.name,
    bytes: volume.bytes,
    backend: backendRef.backend,
    pv: pvName,
    claim,
  };
  const entry = (subject: string, code: string, verdict: Verdict): Entry => ({
    group: "Import",
    subject,
    code,
    ...verdict,
    facts,
  });
  const { persistentVolumeReclaimPolicy: policy, accessModes = [], volumeMode } = pv.spec ?? {};
  const fsType = fsTypeOf(pv);
  const terms = [`policy ${policy}`, `class ${storageClass.name}`, ...accessModes, fsType ?? volumeMode].join(", ");
  const described = [
    entry(
      "volume",
      "volume",
      ok(`${volume.name} (${volume.id}), ${formatQuantity(volume.bytes)}, on ${view.describe(backendRef)}`),
    ),
    entry("PV", "pv", ok(`${pvName}${plan.hasPV ? ", which exists" : ""}: ${terms}`)),
    entry("claim", "claim", ok(plan.newClaim ? claim : `${claim}, which exists`)),
    ...cautions(plan, request).map((verdict) => entry("caution", "caution", verdict)),
  ];

  const obstacle = await outcomeOf(
    rehearse(view, plan).then(() => (apply ? create(view, plan, claim, timeoutMs) : undefined)),
  );
  if (!obstacle) {
    const result = apply
      ? entry("result", "imported", ok(`claim ${claim} is bound to PV ${pvName}`))
      : entry("result", "planned", note("nothing has been changed", "Add --apply to carry it out."));
    return [...described, result];
  }
  const { message, fix } = asCallers(obstacle);
  const isOnlyUnchecked = !apply && obstacle.code === "Permission";
  return [
    ...described,
    isOnlyUnchecked
      ? entry("result", "planned", unchecked(message, fix))
      : entry("result", obstacle.code === "Timeout" ? "interrupted" : "refused", failed(asCallers(obstacle))),
  ];
}

function cautions({ ownership, pv, leftOut, hasPV }: Plan, request: ImportRequest): Verdict[] {
  if (hasPV) return [];
  const guess = request.fsType || fsTypeOf(pv) === ANY_FS_TYPE ? undefined : fsTypeOf(pv);
  return [
    isOthers(ownership) &&
      note("this deployment did not make the volume", "Be sure that nothing outside this cluster uses it."),
    guess &&
      note(
        `${guess} is the class's file system`,
        "If the volume holds another, it will not mount: name that one with --fs-type.",
      ),
    leftOut.length > 0 &&
      note(
        describeLeftOut(leftOut),
        "Add those that suit it to the PV's mountOptions. With the class's type as --fs-type, it gets them all.",
      ),
  ].filter((one) => typeof one === "object");
}

/** A missing namespace, a quota or an admission policy must not leave a PV with no claim. */
async function rehearse({ client }: ClusterView, { pv, hasPV, newClaim }: Plan): Promise<void> {
  if (!hasPV) await client.rehearseCreate({ resource: PVS }, pv);
  if (!newClaim) return;
  const { namespace } = newClaim.metadata ?? {};
  await client.rehearseCreate({ resource: CLAIMS, namespace }, newClaim).catch((error: unknown) => {
    if (!hasStatus(error, 404)) throw error;
    throw error.with({
      message: `there is no namespace ${namespace}`,
      fix: "Create it, or correct --claim NAMESPACE/NAME.",
    });
  });
}

/** The PV comes first, and is reserved for the claim, so no provisioner makes an empty volume for it. */
async function create(view: ClusterView, plan: Plan, claimKey: string, timeoutMs: number): Promise<void> {
  const { pvName, newClaim } = plan;
  // The mark comes before the PV, so that the volume's former cluster never sees it in use and as its own.
  await markOwner(plan.backend, plan.volume, { tag: view.ownerTag ?? "", isRetained: false }, view.call);
  if (!plan.hasPV) await view.client.create({ resource: PVS }, plan.pv);
  const volumeName = await bindReserved(view, { pvName, claimKey, newClaim }, timeoutMs);
  if (volumeName === pvName) return;
  throw new Failure("Conflict", `claim ${claimKey} has been bound to PV ${volumeName} meanwhile`, {
    fix: `Delete PV ${pvName}, which keeps the volume, and import it for another claim.`,
  });
}
