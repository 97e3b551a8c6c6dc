// The zone and the type of a new volume, and whether a volume has those that its request names.
import { Failure } from "../../base/failure.ts";
import { digest, excerpt, isUuid } from "../../base/text.ts";
import type { Call, Qualities, Volume, VolumeSpec } from "../backend.ts";
import { labelValue } from "../shared/labels.ts";
import { badParameter } from "../shared/parameters.ts";
import type { Settings } from "./class-parameters.ts";
import type { Cloud } from "./cloud.ts";
import { ZONE_LABEL } from "./legacy-pvs.ts";
import { findType, isMultiattach, notMultiattach, zonesOfType, type VolumeType } from "./volume-types.ts";
import { missingVolume, type CinderVolume } from "./volumes.ts";

type Spec = VolumeSpec<Settings>;

/** The zone to ask for; `undefined` leaves it to Cinder. It throws if no zone meets the whole request. */
export async function place(cloud: Cloud, spec: Spec, call: Call): Promise<string | undefined> {
  const { settings, source, isShared, checkPlace } = spec;
  const ofNodes = source || settings.zone ? [] : await cloud.zones.ofNodes(spec.nodes?.() ?? [], call);
  const isLimited = settings.zone ?? checkPlace ?? ofNodes[0] ?? (source && settings.type);
  if (!isLimited && !isShared) return undefined;

  const origin = source && (await cloud.volumes.get(source.kind === "volume" ? source.id : source.sourceId, call));
  // With no type in its request, a copy gets its source's, and any other volume the project's default.
  const type = source && !settings.type ? undefined : await cloud.types.recent(settings.type, call);
  if (isShared && type && isMultiattach(type) === false) throw notMultiattach(type.name);
  if (isShared && !type && origin && !origin.isMultiattach) throw notMultiattach(origin.type ?? "");

  const fixed = settings.zone ?? origin?.zone;
  if (!fixed) return source || !isLimited ? undefined : choose(cloud, spec, type, ofNodes, call);
  const where = `zone ${excerpt(fixed, 80)}, ${settings.zone ? "which availability names" : "where its source is"},`;
  const offered = type && zonesOfType(type);
  if (offered && !offered.includes(fixed)) {
    const cause = `a volume in ${where} cannot have type ${type.name}, which is offered only in ${excerpt(offered.join(", "))}`;
    throw badParameter(cause, "Set the class's type to one that this zone offers.");
  }
  const objection = await checkPlace?.(`a volume in ${where}`, await cloud.zones.affinityOf({ zone: fixed }, call));
  if (objection) throw objection;
  return settings.zone;
}

interface Candidate {
  zone: string;
  /** Only the servers of that zone can attach a volume there. */
  isPinned: boolean;
  objection?: Failure;
}

/** Prefers the nodes' own zones, then those that the class names, and then any that some node can attach from. */
async function choose(
  { zones }: Cloud,
  { allowed = [], checkPlace, owner }: Spec,
  type: VolumeType | undefined,
  ofNodes: readonly string[],
  call: Call,
): Promise<string | undefined> {
  const [all, ofType] = [await zones.forVolumes(call), type && zonesOfType(type)];
  const offered = all.filter((zone) => ofType?.includes(zone) ?? true).toSorted();
  const judge = async (zone: string): Promise<Candidate> => {
    const reach = await zones.affinityOf({ zone }, call);
    const isPinned = reach.some((term) => term[ZONE_LABEL]?.length);
    return { zone, isPinned, objection: await checkPlace?.(`a volume in zone ${zone}`, reach) };
  };
  const spread = (candidates: readonly Candidate[]): string | undefined =>
    candidates[Number.parseInt(digest(6, owner.uid), 16) % candidates.length]?.zone;

  // The nodes' own zones are judged without a request to Nova, which may be down.
  const own = await Promise.all(offered.filter((zone) => ofNodes.includes(zone)).map(judge));
  const nearest = spread(own.filter(({ objection }) => !objection));
  if (nearest) return nearest;

  const candidates = await Promise.all(offered.map(judge));
  const named = candidates.filter(({ zone }) => allowed.some((term) => term[ZONE_LABEL]?.includes(labelValue(zone))));
  const stated = spread(named.filter(({ objection }) => !objection));
  if (stated) return stated;

  // Where the class limits its nodes, its own rule has already looked at them.
  const reached = zones.ofKnownNodes();
  const usable = candidates.filter(({ zone, isPinned, objection }) =>
    checkPlace ? !objection : !isPinned || reached.includes(zone),
  );
  if (usable.length === all.length) return undefined;
  if (usable.length > 0) return spread(usable);

  const what = type && ofType ? `type ${excerpt(type.name, 80)}` : "volumes";
  const offer = `Cinder offers ${what} in ${offered.length > 0 ? `only ${excerpt(offered.join(", "))}` : "no zone"}`;
  const { objection } = named[0] ?? candidates[0] ?? {};
  if (objection) throw objection.with({ message: `${objection.message}. ${offer}` });
  throw new Failure(
    "Conflict",
    reached.length > 0 ? `${offer}, and the nodes are in ${excerpt(reached.join(", "))}` : offer,
    {
      fix: "Use a type that the nodes' zones offer. If the cloud attaches across zones, set ignore-volume-az in cloud.conf.",
    },
  );
}

/** Cinder can be set to fall back on its default zone without a word. */
export async function describeMisfit(
  cloud: Cloud,
  { id, zone }: Volume,
  { settings, isShared }: Qualities<Settings>,
  call: Call,
): Promise<string | undefined> {
  if (settings.zone && zone !== settings.zone) return `volume ${id} is in zone ${zone}, and not in ${settings.zone}`;
  if (!settings.type && !isShared) return undefined;
  const volume = await cloud.volumes.get(id, call);
  if (!volume) throw missingVolume(id);
  if (settings.type && !(await hasType(cloud, volume, settings.type, call)))
    return `volume ${id} has type ${volume.type}, and not ${excerpt(settings.type, 80)}`;
  if (!isShared || volume.isMultiattach) return undefined;
  return `volume ${id} has type ${volume.type}, which cannot be attached to several servers`;
}

async function hasType({ cinder }: Cloud, { type }: CinderVolume, typed: string, call: Call): Promise<boolean> {
  if (type?.toLowerCase() === typed.toLowerCase()) return true;
  if (!isUuid(typed) && !isUuid(type ?? "")) return false;
  const wanted = await findType(cinder, typed, call);
  return type === wanted?.name || type === wanted?.id;
}
