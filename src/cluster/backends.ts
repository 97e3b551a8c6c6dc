import type { Backend, Volume } from "../backends/backend.ts";
import { asFailure, Failure, invalid } from "../base/failure.ts";
import { keyOf } from "../kube/objects.ts";
import type { Task } from "../kube/work-queue.ts";
import type { LegacyRecord } from "../records/legacy.ts";
import { isSameVolume, mounts, type ManagedPV, type VolumeRecord } from "../records/pv.ts";
import type { Cluster } from "./cluster.ts";
import type { CredentialStore } from "./credentials.ts";
import { allowlistName, candidateBackends, trustedEntry, type BackendRef } from "./endpoints.ts";
import { TOPICS } from "./topics.ts";

export type Dependent = Pick<Task, "dependsOn" | "interrupt">;

/** Opens back ends, through the allowlist and with a Secret of the right type. There is no other way to one. */
export class Backends {
  readonly #cluster: Cluster;
  readonly #credentials: CredentialStore;

  constructor(cluster: Cluster, credentials: CredentialStore) {
    this.#cluster = cluster;
    this.#credentials = credentials;
  }

  async open(backendRef: BackendRef, task: Dependent): Promise<Backend> {
    task.dependsOn(TOPICS.endpoint(backendRef.endpoint));
    const backendType = this.#cluster.requireBackendType(backendRef.backend);
    const entry = trustedEntry(this.#cluster, backendRef);
    if (entry.secret) task.dependsOn(TOPICS.secret(keyOf(entry.secret)));
    const { url, user, secret } = await this.#credentials.resolve(backendType, entry, task.interrupt);
    if (secret) task.dependsOn(TOPICS.secret(keyOf(secret)));
    const backend = await backendType.open(
      { url, user, secret },
      secret ? await this.#credentials.read(secret, backendType.secretKeys, task.interrupt) : {},
      secret && this.#credentials.rejectionsOf(secret, user),
    );
    backend.useRecordedNames?.({
      onPVs: (id) => this.#cluster.pvsReferringTo([id]).flatMap(({ references }) => references),
      byReplacedDriver: this.#cluster.migratedDisks.namesOf,
    });
    return backend;
  }

  /** Where the disk is that a node would mount for a PV, whatever the PV's annotations say. */
  async endpointOf({ source: id = "", details }: ManagedPV, task: Dependent): Promise<BackendRef> {
    return details.record?.id === id ? details.record : this.locate(details.legacy ?? { id }, details.className, task);
  }

  /** The volume that a node mounts for a hand-written PV, whatever its annotations say. */
  async locateMounted(pv: ManagedPV, task: Dependent): Promise<VolumeRecord> {
    const { access, legacy, className } = pv.details;
    const id = (access.isHotPlugged ? pv.source : pv.volumeId) ?? "";
    const type = this.#cluster.backendTypes.find((one) => one.access === access && one.parseId(id));
    // Several back ends could have issued a disk's id, so all of them are asked unless the PV says which.
    const backend = access.isHotPlugged ? legacy?.backend : type?.name;
    const found = type && (await this.locate({ id, backend }, className, task));
    if (found && mounts(pv, found.volume)) return { ...found.volume, backend: found.backend, endpoint: found.endpoint };
    throw invalid(
      `the volumeHandle of PV ${pv.name} is not the back end's id for the volume that it mounts`,
      "Grow the volume by hand and raise the PV's capacity. Or replace the PV and its claim, with stowage import.",
    );
  }

  /** Like `locate`, for a volume that Stowage is to grow and delete, and which must therefore be the PV's own. */
  async locateAdoptable(
    pv: ManagedPV,
    legacy: LegacyRecord,
    task: Dependent,
  ): Promise<BackendRef & { volume: Volume }> {
    const found = await this.locate(legacy, pv.details.className, task);
    if (isSameVolume(pv, legacy, found.volume)) return found;
    const cause = `volume ${legacy.id} is named ${found.volume.name}, which is not what this PV records`;
    const fix =
      "Correct the volume's id in the PV's annotations. If you no longer need the PV, set its reclaim policy to Retain and delete it, which keeps the volume.";
    throw new Failure("NotOwned", cause, { fix });
  }

  /** Looks for the volume of a PV that records no endpoint of ours. */
  async locate(
    legacy: LegacyRecord,
    className: string | undefined,
    task: Dependent,
  ): Promise<BackendRef & { volume: Volume }> {
    task.dependsOn(TOPICS.allowlist);
    const backendRefs = candidateBackends(this.#cluster, legacy, className);
    if (backendRefs.length === 0) {
      throw new Failure("NotOwned", `none of Stowage's StorageClasses has named the back end of volume ${legacy.id}`, {
        fix: `Create a StorageClass for ${this.#cluster.names.provisioner} with the address and Secret of that back end. Stowage records it in ${allowlistName(this.#cluster)}.`,
      });
    }
    const found = await this.firstAnswer(backendRefs, task, async ({ volumes }, backendRef) => {
      const volume = await volumes.get(legacy.id, { signal: task.interrupt });
      return volume && { ...backendRef, volume };
    });
    if (found) return found;
    const cause = `volume ${legacy.id} is not at the back end, and this PV does not record where it was made`;
    throw new Failure("NotFound", cause, {
      fix: "Check that the StorageClass names the back end that made it. If the volume is gone, delete the PV by hand.",
    });
  }

  /** Asks each back end in turn. If none has an answer and one has failed, that one may have had it, so this throws. */
  async firstAnswer<T>(
    backendRefs: readonly BackendRef[],
    task: Dependent,
    ask: (backend: Backend, backendRef: BackendRef) => Promise<T | undefined>,
  ): Promise<T | undefined> {
    task.dependsOn(TOPICS.allowlist);
    let trouble: Failure | undefined;
    for (const backendRef of backendRefs) {
      try {
        const answer = await ask(await this.open(backendRef, task), backendRef);
        if (answer) return answer;
      } catch (error) {
        task.interrupt.throwIfAborted();
        trouble ??= asFailure(error);
      }
    }
    if (trouble) throw trouble;
    return undefined;
  }
}
