// Retypes a volume where it is. A migration would copy all its data, and no pod could start or move meanwhile.
import { Failure, invalid } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import type { Attribute, Call, Change, Modification, Modifier, VolumeRef } from "../backend.ts";
import { awaitDeadline } from "../shared/deadline.ts";
import { rethrowAsDelivered } from "../shared/polling.ts";
import { submit } from "./changes.ts";
import type { Cloud } from "./cloud.ts";
import { isRefusal } from "./replies.ts";
import { broken, isBroken, waitWhile } from "./statuses.ts";
import { findType, isMultiattach, zonesOfType, type VolumeType } from "./volume-types.ts";
import { missingVolume, type CinderVolume } from "./volumes.ts";

/** Each try reserves quota and keeps the volume from being attached for a moment. */
const RETRY_IGNORED_RETYPE_MS = 30_000;

export function createModifier(cloud: Cloud): Modifier {
  return {
    async awaitEarlier({ id }, earlier, call): Promise<void> {
      await awaitDeadline(earlier, "Cinder", call);
      await waitWhile(cloud.volumes, id, ["retyping"], call);
    },
    plan: (volume, wanted, call) => plan(cloud, volume, wanted, call),
  };
}

async function plan(cloud: Cloud, { id }: VolumeRef, wanted: Attribute, call: Call): Promise<Modification | undefined> {
  const [volume, type] = await Promise.all([cloud.volumes.get(id, call), requireType(cloud, wanted.value, call)]);
  if (!volume) throw missingVolume(id);
  if (volume.type === type.name || volume.type === type.id) return undefined;
  requireSuitable(volume, type, wanted);
  if (isBroken(volume)) throw broken(volume);
  if (volume.status !== "available" && volume.status !== "in-use") {
    throw new Failure("Busy", `volume ${id} is ${volume.status}, so Cinder does not retype it`, {
      fix: "Stowage tries again when that has ended.",
    });
  }
  const kept = `Cinder accepted the retype of volume ${id} to ${excerpt(type.name, 80)}, but left it as ${excerpt(volume.type ?? "it was", 80)}`;
  return {
    send: (change) => retype(cloud, volume, type, change),
    ifIgnored: new Failure("Refused", kept, {
      fix: `Cinder gives the reason only in its own logs. Usually the new type needs other storage or other encryption, and Stowage moves no volume. Choose another type, or have Cinder copy the data with \`openstack volume set --type ${type.id} --retype-policy on-demand ${id}\`. Stowage then finishes by itself.`,
      retryAfterMs: RETRY_IGNORED_RETYPE_MS,
    }),
  };
}

async function requireType({ cinder }: Cloud, typed: string, call: Call): Promise<VolumeType> {
  const type = await findType(cinder, typed, call).catch((error: unknown) => {
    const isUnknown = error instanceof Failure && error.code === "NotFound" && !isRefusal(error, 404);
    throw isUnknown ? invalid(error.message, error.fix) : error;
  });
  // Only the project's default type can be absent.
  return type as VolumeType;
}

function requireSuitable({ id, zone }: CinderVolume, type: VolumeType, { isShared }: Attribute): void {
  const [name, zones] = [excerpt(type.name, 80), zonesOfType(type)];
  if (zone && zones && !zones.includes(zone)) {
    throw invalid(
      `type ${name} is offered only in ${excerpt(zones.join(", "))}, so volume ${id} would have to leave zone ${zone}, and a PV's node affinity cannot follow it`,
      `Choose a type that zone ${zone} offers, or copy the data to a new claim.`,
    );
  }
  if (isShared && isMultiattach(type) === false) {
    throw invalid(
      `volumes of type ${name} cannot be attached to several servers, which this volume's access modes need`,
      'Choose a type that has the property multiattach="<is> True".',
    );
  }
}

async function retype(cloud: Cloud, { id, status }: CinderVolume, type: VolumeType, change: Change): Promise<void> {
  const body = { "os-retype": { new_type: type.id, migration_policy: "never" } };
  const request = { method: "POST", route: "/volumes/:id/action", ids: [id], body } as const;
  await submit(cloud, change, (guard) => cloud.cinder.change({ ...request, guard }, change)).catch((error: unknown) => {
    if (status !== "in-use" || !isRefusal(error, 400) || !/multiattach|front-end/.test(error.message)) throw error;
    throw error.with({
      fix: "Cinder changes multiattach and front-end QoS only while a volume is detached. If the two types differ in those, stop the pods that use the claim.",
    });
  });
  await waitWhile(cloud.volumes, id, ["retyping"], change).catch((error) => rethrowAsDelivered(error, change));
}
