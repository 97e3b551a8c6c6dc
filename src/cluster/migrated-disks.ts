// VMware's CSI driver registers each in-tree VMDK as a first-class disk, and records the disk's id beside the path in a
// CnsVSphereVolumeMigration object. After the disk has moved, nothing else links the PV's path to it.
import { LRUCache } from "lru-cache";
import type { BackendType } from "../backends/backend-type.ts";
import type { Call } from "../backends/backend.ts";
import { abortable, UNINTERRUPTED } from "../base/async.ts";
import type { KubeClient } from "../kube/client.ts";
import { tolerate } from "../kube/errors.ts";
import { isServed } from "../kube/optional-api.ts";
import { VOLUME_MIGRATIONS } from "../kube/resources.ts";
import { canonicalId } from "../records/references.ts";

/** The driver that writes these objects has been stopped, so they hardly change. */
const LIFETIME_MS = 60_000;

interface RawMigration {
  spec?: { volumepath?: string; volumeid?: string };
}

export class MigratedDisks {
  readonly #listing: LRUCache<"all", Map<string, string[]>>;

  constructor(client: KubeClient, backendTypes: readonly BackendType[]) {
    this.#listing = new LRUCache({ max: 1, ttl: LIFETIME_MS, fetchMethod: () => listNames(client, backendTypes) });
  }

  /** For a path, the ids that were registered for it; for an id, its paths. */
  readonly namesOf = async (name: string, { signal }: Call): Promise<readonly string[]> =>
    (await abortable(this.#listing.forceFetch("all"), signal)).get(name) ?? [];
}

async function listNames(client: KubeClient, backendTypes: readonly BackendType[]): Promise<Map<string, string[]>> {
  const names = new Map<string, string[]>();
  if (!(await isServed(client, VOLUME_MIGRATIONS, UNINTERRUPTED))) return names;
  const link = (name: string, other: string): void => void names.set(name, [...(names.get(name) ?? []), other]);
  const listing = client.list<RawMigration>({ resource: VOLUME_MIGRATIONS }, {}, UNINTERRUPTED, ({ spec }) => {
    if (!spec?.volumepath || !spec.volumeid) return;
    const [path, id] = [canonicalId(backendTypes, spec.volumepath), canonicalId(backendTypes, spec.volumeid)];
    link(path, id);
    link(id, path);
  });
  // The permission to list them is optional.
  await listing.catch(tolerate(403));
  return names;
}
