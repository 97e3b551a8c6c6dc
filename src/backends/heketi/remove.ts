import { Failure } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import type { Call, RemovalRef, RemoveJob, Volume } from "../backend.ts";
import { requireName } from "../shared/guards.ts";
import { Pending, waitFor } from "../shared/polling.ts";
import { explained } from "../shared/progress.ts";
import type { Connection } from "./connection.ts";
import { CHECK_ADDRESS, OPERATION_LIST } from "./diagnosis.ts";
import { OPERATIONS_TIMING } from "./operations.ts";
import { ID_PATTERN } from "./replies.ts";

/** How long to wait for an operation that already holds the volume, before giving the place in the queue back. */
const HELD_PATIENCE_MS = 10_000;

export async function removeVolume(connection: Connection, volume: RemovalRef, job: RemoveJob): Promise<void> {
  try {
    await checkAndDelete(connection, volume, job);
  } catch (error) {
    // Another delete started between the check and our request. The second check sees that delete and waits for it.
    if (!(error instanceof Failure && error.outcome === "known" && error.message.includes("The target exists")))
      throw error;
    await checkAndDelete(connection, volume, job);
  }
}

async function checkAndDelete(connection: Connection, volume: RemovalRef, job: RemoveJob): Promise<void> {
  const { kind, jobs, session } = connection;
  const checking = "Waiting for Heketi to describe the volume before it is deleted. If this lasts, check its health.";
  const look = (): Promise<Volume | undefined> => explained(job, checking, findSame(connection, volume, job));
  let found = await look();
  if (!found) {
    await checkCluster(connection, volume, job);
    await waitWhileHeld(connection, volume, job);
    // A delete that failed meanwhile has made the volume, and its name, visible again.
    found = await look();
  }
  const confirm = (): Promise<void> => job.confirm(found);
  const step = `delete ${kind.name} volume ${volume.id}`;
  const route = `/${kind.collection}/:id`;
  const end = await jobs.run(session, { method: "DELETE", route, id: volume.id, step, confirm }, job);
  if (end.status === 204) return;
  if (end.status !== 404) throw session.diagnose(end, step).with({ outcome: "unknown-delivered" });
  if ((await checkCluster(connection, volume, job)).includes(volume.id)) {
    throw new Failure("BadReply", `could not ${step}: the answer was "Id not found", yet its cluster lists it`, {
      fix: CHECK_ADDRESS,
    });
  }
}

async function findSame({ catalog }: Connection, volume: RemovalRef, { signal }: Call): Promise<Volume | undefined> {
  const found = (await catalog.describe(volume.id, signal))?.volume;
  if (found) requireSameName(found, volume);
  return found;
}

export function requireSameName(found: Volume, recorded: RemovalRef): void {
  requireName(found, recorded, "Stowage leaves it alone. Find out whose volume it is, and correct the recorded id.");
}

/** Resolves with the ids that the volume's cluster lists. Only the Heketi that has it can say that a volume is gone. */
async function checkCluster(connection: Connection, volume: RemovalRef, { signal }: RemoveJob): Promise<string[]> {
  const { kind, topology, session } = connection;
  const cluster = ID_PATTERN.test(volume.location) ? await topology.cluster(volume.location, signal) : undefined;
  if (cluster) return cluster[kind.collection] ?? [];
  throw new Failure(
    "NotFound",
    `Heketi at ${session.url} has neither volume ${volume.id} nor its cluster "${excerpt(volume.location, 64)}", so it cannot prove that the volume is gone`,
    { fix: "Make this address lead to the Heketi that held the volume, or restore that Heketi's database." },
  );
}

/** A delete sent before a crash may still be running. */
async function waitWhileHeld({ kind, operations }: Connection, { id }: RemovalRef, job: RemoveJob): Promise<void> {
  const { running } = await operations.snapshot(job.signal);
  const deletes = running.filter(({ type_name }) => type_name === `delete-${kind.operationSuffix}`);
  const targets = await Promise.all(deletes.map((operation) => operations.targets(operation, job)));
  const holder = deletes.find((_, index) => targets[index]?.includes(id));
  if (!holder) return;
  const stuck = new Failure("Busy", `Heketi is still deleting volume ${id} for an earlier request`, {
    fix: `Stowage keeps checking. If this lasts, look for the operation with ${OPERATION_LIST}.`,
  });
  await waitFor(job, { ...OPERATIONS_TIMING, limitMs: HELD_PATIENCE_MS }, async () => {
    const isRunning = (await operations.snapshot(job.signal)).running.some((one) => one.id === holder.id);
    return isRunning && new Pending(`Heketi is already deleting volume ${id}. Waiting for that to finish.`, stuck);
  });
}
