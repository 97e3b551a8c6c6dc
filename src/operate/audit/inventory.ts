// What the back ends hold.
import type { Backend, Machine, Volume } from "../../backends/backend.ts";
import { mapLimited } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import type { Site } from "../../controllers/trust.ts";
import { isFailure, outcomeOf } from "../report.ts";
import type { Survey } from "../survey.ts";

export const PARALLEL_READS = 8;

export interface Sighting {
  site: Site;
  backend: Backend;
  volume: Volume;
  /** Looked up only for disks that may be ours. */
  holders?: readonly Machine[];
}

export interface Inventory {
  /** By volume id. Several endpoints can lead to one server, and the first to show a volume keeps it. */
  sightings: ReadonlyMap<string, Sighting>;
  silent: readonly { site: Site; failure: Failure }[];
}

export function requireWholeView(survey: Survey): void {
  const { claims, volumes, classes, attachments, nodes, secrets, ledgers } = survey;
  survey.require(claims, volumes, classes, attachments, nodes, secrets, ledgers);
}

export function takeInventory(survey: Survey): Promise<Inventory> {
  return gather(survey, async (site, backend) => {
    const volumes = await backend.list(survey.call);
    let done = 0;
    return mapLimited(volumes, PARALLEL_READS, async (volume) => {
      const mayBeOurs = volume.owner ?? survey.volumesWithId(volume.id).some(({ details }) => details);
      const holders = mayBeOurs ? await backend.attacher?.holders(volume.id, survey.call) : undefined;
      survey.caller.progress(`Reading ${survey.describe(site)}: ${++done} of ${volumes.length} volumes`);
      return { site, backend, volume, holders };
    });
  });
}

export function lookFor(survey: Survey, id: string): Promise<Inventory> {
  return gather(survey, async (site, backend) => {
    const volume = await backend.inspect(id, survey.call);
    return volume ? [{ site, backend, volume }] : [];
  });
}

async function gather(survey: Survey, look: (site: Site, backend: Backend) => Promise<Sighting[]>): Promise<Inventory> {
  const ask = async (site: Site): Promise<{ site: Site; answer: Sighting[] | Failure }> => {
    survey.caller.progress(`Reading ${survey.describe(site)}`);
    return { site, answer: await outcomeOf(survey.open(site).then((backend) => look(site, backend))) };
  };
  const answers = await Promise.all(survey.sites.map(ask));
  const sightings = new Map<string, Sighting>();
  for (const sighting of answers.flatMap(({ answer }) => (isFailure(answer) ? [] : answer))) {
    if (!sightings.has(sighting.volume.id)) sightings.set(sighting.volume.id, sighting);
  }
  return {
    sightings,
    silent: answers.flatMap(({ site, answer }) => (isFailure(answer) ? [{ site, failure: answer }] : [])),
  };
}

/** A back end that did not answer may be the one that has it. */
export function notSeen(id: string, { silent: [first] }: Inventory): Failure {
  const fix = "Take the id from stowage audit --all, and check that a class of ours names its back end.";
  return first?.failure ?? new Failure("NotFound", `no back end of ours shows a volume ${id}`, { fix });
}
