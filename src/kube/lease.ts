import type { V1Lease } from "@kubernetes/client-node";
import type { Lock } from "./liveness.ts";
import { identityOf, timeOf, type Stored, type Wire } from "./objects.ts";

export interface Lease extends Stored, Lock {
  createdAt: number;
  transitions: number;
  labels: Readonly<Record<string, string>>;
  annotations: Readonly<Record<string, string>>;
}

export function readLease(raw: Wire<V1Lease>): Lease {
  return {
    ...identityOf(raw),
    holder: raw.spec?.holderIdentity ?? "",
    renewedAt: timeOf(raw.spec?.renewTime) || 0,
    durationMs: (raw.spec?.leaseDurationSeconds ?? 0) * 1000,
    createdAt: timeOf(raw.metadata.creationTimestamp),
    transitions: raw.spec?.leaseTransitions ?? 0,
    labels: raw.metadata.labels ?? {},
    annotations: raw.metadata.annotations ?? {},
  };
}

/** A Lease's times are refused unless they have exactly six decimals. */
export function microTime(): string {
  return new Date().toISOString().replace("Z", "000Z");
}
