// VolumeAttributesClasses, and what claims and PVs say of them. The statuses and conditions are csi-resizer's.
import type { V1PersistentVolume, V1PersistentVolumeClaim, V1VolumeAttributesClass } from "@kubernetes/client-node";
import * as z from "zod/mini";
import type { Attempt } from "../backends/backend.ts";
import type { Failure } from "../base/failure.ts";
import { grpcReasonOf } from "../base/grpc-status.ts";
import { parseJson } from "../base/json.ts";
import { identityOf, type Edit, type Stored, type Wire } from "../kube/objects.ts";
import { FORMAT, KEYS } from "./keys.ts";

export interface AttributesClass extends Stored {
  driver: string;
  parameters: Readonly<Record<string, string>>;
}

export type ModifyStatus = "Pending" | "InProgress" | "Infeasible";

/** The names of VolumeAttributesClasses that a claim has, and how far a change between them has come. */
export interface ClaimAttributes {
  wanted?: string;
  current?: string;
  target?: string;
  status?: string;
  /** Those of its conditions that are about a modification. */
  conditions: readonly string[];
  error?: string;
}

export interface PVAttributes {
  className?: string;
  /** The API server lets only a PV with a `csi` source name a class. */
  mayNameClass: boolean;
  /** A change that may have reached the back end. One that cannot be read has no class and no deadline. */
  modification?: Attempt & { className?: string };
}

const MODIFYING = "ModifyingVolume";
const ERROR = "ModifyVolumeError";

const Modification = z.object({
  format: z.literal(FORMAT),
  className: z.string(),
  deadline: z.number(),
  token: z.optional(z.string()),
});

export function readAttributesClass(raw: Wire<V1VolumeAttributesClass>): AttributesClass {
  return { ...identityOf(raw), driver: raw.driverName, parameters: raw.parameters ?? {} };
}

/** `undefined` for a claim that has never had a class, as nearly all have not. */
export function readClaimAttributes({ spec, status = {} }: V1PersistentVolumeClaim): ClaimAttributes | undefined {
  const [wanted, current] = [spec?.volumeAttributesClassName, status.currentVolumeAttributesClassName];
  if (!wanted && !current && !status.modifyVolumeStatus) return undefined;
  const conditions = status.conditions?.filter(({ type }) => type === MODIFYING || type === ERROR) ?? [];
  return {
    wanted: wanted || undefined,
    current: current || undefined,
    target: status.modifyVolumeStatus?.targetVolumeAttributesClassName,
    status: status.modifyVolumeStatus?.status,
    conditions: conditions.map(({ type }) => type),
    error: conditions.find(({ type }) => type === ERROR)?.message,
  };
}

export function readPVAttributes({ metadata, spec }: Wire<V1PersistentVolume>): PVAttributes {
  const text = metadata.annotations?.[KEYS.modification];
  return {
    className: spec?.volumeAttributesClassName,
    mayNameClass: spec?.csi !== undefined,
    modification: text === undefined ? undefined : (parseJson(Modification, text) ?? { deadline: Infinity }),
  };
}

export function recordModification(className: string, { deadline, token }: Attempt): Edit {
  return { annotations: { [KEYS.modification]: JSON.stringify({ format: FORMAT, className, deadline, token }) } };
}

/** With no `className`, the modification has changed nothing. */
export function endModification(className?: string): Edit {
  return { annotations: { [KEYS.modification]: null }, spec: { volumeAttributesClassName: className } };
}

function conditionsEdit(
  attributes: ClaimAttributes | undefined,
  holding: readonly { type: string; message: string; reason?: string }[],
): object[] | undefined {
  const now = new Date().toISOString();
  const present = attributes?.conditions ?? [];
  const changes = [
    ...present.filter((type) => !holding.some((one) => one.type === type)).map((type) => ({ type, $patch: "delete" })),
    ...holding.map((condition) => ({
      ...condition,
      status: "True",
      lastProbeTime: now,
      lastTransitionTime: present.includes(condition.type) ? undefined : now,
    })),
  ];
  return changes.length > 0 ? changes : undefined;
}

/** A claim whose class is `Pending` keeps the conditions that it has. */
export function modifyStage(
  attributes: ClaimAttributes | undefined,
  target: string,
  status: ModifyStatus,
  failure?: Failure,
): Edit {
  const message = `Changing the volume to VolumeAttributesClass ${target}${failure ? " has failed, and is tried again" : ""}`;
  const error = failure ? [{ type: ERROR, reason: grpcReasonOf(failure.code), message: failure.explanation }] : [];
  const conditions = conditionsEdit(attributes, [{ type: MODIFYING, message }, ...error]);
  return {
    status: {
      modifyVolumeStatus: { status, targetVolumeAttributesClassName: target },
      conditions: status === "Pending" ? undefined : conditions,
    },
  };
}

/** With no `className`, the claim keeps the one that it has. */
export function modifyEnded(attributes: ClaimAttributes | undefined, className?: string): Edit {
  const conditions = conditionsEdit(attributes, []);
  return { status: { currentVolumeAttributesClassName: className, modifyVolumeStatus: null, conditions } };
}
