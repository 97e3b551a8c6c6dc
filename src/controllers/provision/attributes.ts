// A new claim's VolumeAttributesClass. The create is asked for its value, and the volume is then read back.
import { isShared } from "../../access/modes.ts";
import type { Backend, Volume } from "../../backends/backend.ts";
import { Failure } from "../../base/failure.ts";
import { adviseOnAttributes, attributeIn } from "../../cluster/attributes.ts";
import type { BackendRef } from "../../cluster/endpoints.ts";
import type { LifecycleCall } from "../../lifecycle/locks.ts";
import { modifyNew } from "../../lifecycle/modify.ts";
import type { Claim } from "../../records/claim.ts";
import type { Context } from "../controller.ts";
import { staleRun } from "../events.ts";

/** Resolves once the volume has what the claim's VolumeAttributesClass asks for, so that its PV may name that class. */
export async function ensureAttributes(
  { cluster, report }: Context,
  { attributes, request }: Claim,
  { backendRef, backend, volume }: { backendRef: BackendRef; backend: Backend; volume: Volume },
  call: LifecycleCall,
): Promise<void> {
  const className = attributes?.wanted;
  if (!className) return;
  await report.step("modify", `give volume ${volume.id} VolumeAttributesClass ${className}`, async () => {
    const value = attributeIn(cluster, className, cluster.requireBackendType(backendRef.backend));
    if (typeof value !== "string") throw value ?? staleRun();
    const wanted = { value, isShared: isShared(request?.accessModes ?? []) };
    await modifyNew(backend, volume, wanted, { ...call, isRetry: false });
  });
}

/** If a failure quotes the value that the claim's VolumeAttributesClass has set, its advice is pointed at that class. */
export function blameAttributes(error: unknown, { attributes }: Claim, value: string | undefined): unknown {
  if (!(error instanceof Failure) || !value || !error.message.includes(value)) return error;
  if (error.code !== "InvalidInput" && error.code !== "NotFound") return error;
  const origin = `"${value}" comes from VolumeAttributesClass ${attributes?.wanted}, which overrides the StorageClass.`;
  return adviseOnAttributes(error.with({ fix: `${origin} ${error.fix}` }));
}
