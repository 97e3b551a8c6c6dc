// Which storage domain and disk profile a class's new disk gets.
import * as z from "zod/mini";
import { Failure } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import type { Call } from "../backend.ts";
import { badParameter } from "../shared/parameters.ts";
import type { Settings } from "./class-parameters.ts";
import type { Domain, Domains } from "./domains.ts";
import type { Engine } from "./engine.ts";

const Profile = z.object({
  id: z.string(),
  name: z.string(),
  storage_domain: z.optional(z.object({ id: z.string() })),
});
const ProfilesReply = z.object({ disk_profile: z.optional(z.array(Profile)) });

export interface Placement {
  domain: Domain;
  /** Absent when the engine is to choose. */
  profileId?: string;
}

/** What one request adds to its class's parameters. */
export interface Limits {
  /** Why the disk may not go to this domain, if it may not. */
  check?(domain: Domain): Promise<Failure | undefined>;
  /** The data centers that the nodes are in. It is asked only if the class's profile is in several. */
  dataCenters?(): Promise<readonly string[]>;
}

export async function place(
  engine: Engine,
  domains: Domains,
  settings: Settings,
  call: Call,
  limits: Limits = {},
): Promise<Placement> {
  const named = settings.domain === undefined ? undefined : await domains.named(settings.domain, call);
  const candidates =
    named && !settings.profile
      ? [{ domain: named }]
      : await withProfile(engine, named ? [named] : await domains.all(call), settings.profile ?? "", call);

  const objections = await Promise.all(
    candidates.map(async ({ domain }) => checkDiscard(domain, settings) ?? limits.check?.(domain)),
  );
  const able = candidates.filter((_, index) => !objections[index]);
  const [first] = able;
  if (!first) throw objections[0];
  if (named) return first;

  const isSpread = able.some(({ domain }) => domain.dataCenterId !== first.domain.dataCenterId);
  const ofNodes = (isSpread && (await limits.dataCenters?.())) || [];
  const near = able.filter(({ domain }) => ofNodes.includes(domain.dataCenterId ?? ""));
  const usable = near.length > 0 ? near : able;
  for (const one of usable.toSorted((a, b) => (b.domain.freeBytes ?? 0) - (a.domain.freeBytes ?? 0))) {
    if (one.domain.isHealthy && (await domains.statusOf(one.domain, call)) === "active") return one;
  }
  const names = excerpt(usable.map(({ domain }) => domain.name).join(", "));
  throw new Failure("Busy", `no storage domain with the class's disk profile is active and healthy (${names})`, {
    fix: "Activate one of them in the engine, or clear its external status.",
  });
}

/** A profile belongs to one domain, and several domains can have one of the same name. */
export async function withProfile(
  engine: Engine,
  domains: readonly Domain[],
  typed: string,
  call: Call,
): Promise<Placement[]> {
  const { disk_profile: all = [] } = await engine.read({ route: "/diskprofiles" }, ProfilesReply, call);
  const offered = all.flatMap(({ id, name, storage_domain: home }) =>
    domains.filter((domain) => domain.id === home?.id).map((domain) => ({ domain, profileId: id, name })),
  );
  const alike = offered.filter(({ profileId, name }) => [profileId, name.toLowerCase()].includes(typed.toLowerCase()));
  const exact = alike.filter(({ name }) => name === typed);
  if (alike.length > 0) return exact.length > 0 ? exact : alike;
  const names = [...new Set(offered.map(({ name }) => name))].sort();
  const where = domains.length === 1 ? `storage domain ${domains[0]?.name}` : "the oVirt engine";
  throw badParameter(
    `${where} has no disk profile named "${excerpt(typed, 80)}"`,
    names.length > 0 ? `Set diskProfileName to one of: ${excerpt(names.join(", "))}.` : "Add it in the engine.",
  );
}

/** Refuses settings with which the engine would create the disk, and then refuse every attach. */
function checkDiscard(domain: Domain, { discards, wipes = domain.wipesByDefault }: Settings): Failure | undefined {
  if (!discards || !domain.isBlock) return undefined;
  if (!domain.supportsDiscard) {
    return badParameter(
      `the storage of domain ${domain.name} does not support discard`,
      "Remove the parameter discard, or use another domain.",
    );
  }
  if (!wipes) return undefined;
  return badParameter(
    `a disk on block domain ${domain.name} cannot both pass discards and be wiped after its delete`,
    'Remove the parameter discard, or set wipeAfterDelete to "false".',
  );
}
