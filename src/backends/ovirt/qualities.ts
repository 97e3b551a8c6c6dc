// Makes a disk what its request says. A copy starts out with its source's format, flags and description.
import { ONE_NODE_INSTEAD } from "../../access/modes.ts";
import { invalid, onlyFailure, type Failure } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import type { Call, Qualities, Volume, VolumeSpec } from "../backend.ts";
import type { Settings } from "./class-parameters.ts";
import type { Domain } from "./domains.ts";
import type { Engine } from "./engine.ts";
import { withDiscard } from "./identity.ts";
import type { Inventory } from "./inventory.ts";
import { unlockedDisk, whileLocked } from "./locks.ts";
import { place, withProfile, type Placement } from "./placement.ts";
import { requireDisk, type Disk } from "./resources.ts";
import { dataCenterOf, reachOf } from "./topology.ts";

/** How many nodes are asked about, to learn which data centers the cluster is in. */
const SAMPLED_NODES = 8;

/** The domain and the profile for a new disk, a clone or a restore. It throws if none meets the whole request. */
export async function placeVolume(
  { engine, domains }: Inventory,
  { settings, isShared, source, nodes, checkPlace }: VolumeSpec<Settings>,
  call: Call,
): Promise<Placement> {
  const original = source && (await requireDisk(engine, source.id, call));
  if (original?.isSparse && !settings.isThin) {
    throw invalid(
      `the class asks for a thick disk, but disk ${original.name} is thin, and the engine's copy of it would be too`,
      "Recreate the claim with a class of thin disks.",
    );
  }
  const home = original && (await domains.named(original.location, call));
  const form = original ?? { isRaw: true, isSparse: settings.isThin };
  return place(engine, domains, settings, call, {
    check: async (domain) =>
      (home && checkDataCenter(home, domain)) ??
      (isShared ? checkShareable(domain, form) : undefined) ??
      checkPlace?.(`a disk on storage domain ${domain.name}`, reachOf(domain)),
    async dataCenters() {
      const sample = nodes?.().slice(0, SAMPLED_NODES) ?? [];
      return (await Promise.all(sample.map((node) => dataCenterOf(engine, node, call)))).flatMap((id) => id ?? []);
    },
  });
}

function checkDataCenter(home: Domain, domain: Domain): Failure | undefined {
  if (home.dataCenterId === domain.dataCenterId) return undefined;
  return invalid(
    `the source is on storage domain ${home.name}, and the engine cannot copy it to ${domain.name}, in another data center`,
    "Recreate the claim with a class whose storage domain is in the source's data center.",
  );
}

/** Only a raw disk can be on several VMs, and a block domain keeps every thin disk as qcow2. */
function checkShareable(domain: Domain, { isRaw, isSparse }: Pick<Disk, "isRaw" | "isSparse">): Failure | undefined {
  if (domain.isGluster) {
    const cause = `oVirt attaches no disk of Gluster domain ${domain.name} to several VMs`;
    return invalid(cause, `Use a class with another storage domain. ${ONE_NODE_INSTEAD}`);
  }
  if (isRaw && !(isSparse && domain.isBlock)) return undefined;
  return invalid(
    `oVirt attaches only raw disks to several VMs, and this one would be qcow2 on storage domain ${domain.name}`,
    `Use a thick disk, or a thin one on a file domain; a copy needs a source of that kind. ${ONE_NODE_INSTEAD}`,
  );
}

export async function finishCopy(
  { engine, domains }: Inventory,
  copy: Volume,
  { settings, isShared = false }: Qualities<Settings>,
  call: Call,
): Promise<void> {
  const disk = await unlockedDisk(engine, copy, "unlock", call);
  const wipes = settings.wipes ?? (await domains.named(disk.location, call)).wipesByDefault;
  const discards = settings.discards ?? false;
  if (disk.wipes === wipes && disk.discards === discards && disk.isShareable === isShared) return;
  const body = {
    wipe_after_delete: String(wipes),
    shareable: String(isShared),
    description: withDiscard(disk.description, discards),
  };
  await whileLocked(`unlock disk ${copy.name}`, call, () =>
    engine.change({ method: "PUT", route: "/disks/:id", ids: [copy.id], body }, call),
  );
  await unlockedDisk(engine, copy, "update", call);
}

/** A thick disk fits a class of thin ones: it costs more room, but keeps every promise that a thin disk makes. */
export async function describeMisfit(
  { engine, domains }: Inventory,
  { id, location }: Volume,
  { settings: { domain: typed, profile, isThin, wipes }, isShared }: Qualities<Settings>,
  call: Call,
): Promise<string | undefined> {
  const domain = await domains.named(location, call);
  if (typed !== undefined && ![domain.id, domain.name.toLowerCase()].includes(typed.toLowerCase()))
    return `disk ${id} is on storage domain ${domain.name}, and not on ${excerpt(typed, 80)}`;
  if (profile === undefined && isThin && !wipes && !isShared) return undefined;

  const disk = await requireDisk(engine, id, call);
  if (profile !== undefined && !(await hasProfile(engine, disk, domain, profile, call)))
    return `disk ${id} does not have the disk profile ${excerpt(profile, 80)}`;
  if (!isThin && disk.isSparse) return `disk ${id} is thin, and not thick`;
  if (wipes && !disk.wipes) return `disk ${id} is not set to be wiped after its delete`;
  return isShared && !disk.isShareable ? `disk ${id} is not shareable, so only one VM can have it` : undefined;
}

async function hasProfile(
  engine: Engine,
  { profileId }: Disk,
  domain: Domain,
  profile: string,
  call: Call,
): Promise<boolean> {
  const offered = await withProfile(engine, [domain], profile, call).catch(onlyFailure);
  if (Array.isArray(offered)) return offered.some((one) => one.profileId === profileId);
  if (offered.code === "InvalidInput") return false;
  throw offered;
}
