import { Failure, invalid } from "../../base/failure.ts";
import { formatQuantity, GIB } from "../../base/quantity.ts";
import type { Change, Volume, VolumeRef, VolumeSpec } from "../backend.ts";
import { rethrowAsDelivered } from "../shared/polling.ts";
import { explained } from "../shared/progress.ts";
import { checkNodes } from "./checks.ts";
import type { Connection } from "./connection.ts";
import { CHECK_ADDRESS, OPERATION_LIST } from "./diagnosis.ts";
import type { JobRequest } from "./jobs.ts";
import type { CommonSettings } from "./kind.ts";
import { volumeName } from "./names.ts";
import { READING_OPERATIONS } from "./operations.ts";
import { requireSameName } from "./remove.ts";

const LARGEST_GIB = 2 ** 20;
/** If reading the nodes takes longer than this, a refusal is reported without their count. */
const TOPOLOGY_PATIENCE_MS = 700;
const READING = "Waiting for Heketi to describe the volume. If this lasts, check its health.";

export async function createVolume(
  connection: Connection,
  spec: VolumeSpec<CommonSettings>,
  job: Change,
): Promise<Volume> {
  const { kind, catalog } = connection;
  const { prefix, clusters } = spec.settings;
  const gib = wholeGib(spec.bytes);
  const name = volumeName(prefix, spec, kind.nameLimit, await nameVariant(connection, job));
  const body = { ...kind.creation(spec, gib), name, clusters: clusters.length > 0 ? clusters : undefined };
  const step = `create a ${gib} GiB ${kind.name} volume`;
  await catalog.noteExisting(spec.owner);
  try {
    return await runJob(connection, { route: `/${kind.collection}`, body, step }, { name, gib }, job);
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    if (/already in use/.test(error.message)) throw error.with({ outcome: "unknown-delivered" });
    if (error.code !== "NoSpace") throw error;
    throw await withNodeCount(connection, error, spec.settings);
  }
}

/**
 * A block create that failed or went stale keeps its name in its hosting volume until Heketi cleans it up, and Heketi
 * would make a whole new hosting volume for each retry under that name.
 */
async function nameVariant({ kind, operations }: Connection, job: Change): Promise<number> {
  if (kind.name !== "block" || !job.isRetry) return 0;
  return explained(job, READING_OPERATIONS, operations.countAbandoned(`create-${kind.operationSuffix}`, job));
}

export async function expandVolume(
  connection: Connection,
  volume: VolumeRef,
  bytes: number,
  job: Change,
): Promise<Volume> {
  const { kind, catalog } = connection;
  const { id, name } = volume;
  const gib = wholeGib(bytes);
  const step = `expand ${kind.name} volume ${id} to ${gib} GiB`;
  const current = await explained(job, READING, catalog.describe(id, job.signal));
  if (!current) {
    throw new Failure("NotFound", `could not ${step}: Heketi does not show it`, {
      fix: `Check that the volume still exists, and that ${OPERATION_LIST} shows no delete of it.`,
    });
  }
  requireSameName(current.volume, volume);
  if (current.volume.bytes >= bytes) return current.volume;
  const request = { route: `/${kind.collection}/:id/expand`, id, body: current.expansionTo(gib), step };
  return runJob(connection, request, { name, gib }, job);
}

/** Runs a job that ends by pointing at a volume, and checks that the volume is the one wanted. */
async function runJob(
  { kind, jobs, session, catalog }: Connection,
  request: Omit<JobRequest, "method">,
  wanted: { name: string; gib: number },
  job: Change,
): Promise<Volume> {
  const { step } = request;
  const end = await jobs.run(session, { ...request, method: "POST", deadline: job.deadline }, job);
  if (end.status === 404) throw session.diagnose(end, step);
  try {
    const id = session.idIn(end, `/${kind.collection}`);
    const volume = id ? await explained(job, READING, catalog.get(id, job.signal)) : undefined;
    if (volume?.name !== wanted.name) {
      throw new Failure("BadReply", `Heketi's job to ${step} ended without leading to that volume`, {
        fix: CHECK_ADDRESS,
      });
    }
    if (volume.bytes < wanted.gib * GIB) {
      throw new Failure("Refused", `Heketi's job to ${step} left only ${volume.bytes / GIB} GiB usable`, {
        fix: "Check that every storage node is up. Stowage then repeats the request.",
      });
    }
    return volume;
  } catch (error) {
    return rethrowAsDelivered(error, job);
  }
}

/** Heketi says "No space" also when there is plenty, but on too few nodes. */
async function withNodeCount(connection: Connection, failure: Failure, settings: CommonSettings): Promise<Failure> {
  const clusters = await connection.topology.clusters(AbortSignal.timeout(TOPOLOGY_PATIENCE_MS)).catch(() => undefined);
  if (!clusters) return failure;
  const { detail } = checkNodes(clusters, connection.kind, settings);
  return failure.with({ message: `${failure.message.replace(/\.$/, "")}. ${detail}` });
}

function wholeGib(bytes: number): number {
  const gib = Math.max(1, Math.ceil(bytes / GIB));
  if (gib <= LARGEST_GIB) return gib;
  const limit = formatQuantity(LARGEST_GIB * GIB);
  throw invalid(`the requested size is above the limit of ${limit} for a Heketi volume`, "Ask for less.");
}
