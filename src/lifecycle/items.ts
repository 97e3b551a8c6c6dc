// The kinds of thing that a back end makes for an owner. All of them are found, created and removed in the same way.
import { snapshotsOf } from "../backends/backend-type.ts";
import type {
  Backend,
  FindCall,
  Marked,
  Owner,
  Snapshot,
  SnapshotSpec,
  Store,
  Volume,
  VolumeRef,
  VolumeSpec,
} from "../backends/backend.ts";
import { isAsCreated } from "../backends/shared/marks.ts";
import { removeSnapshot, removeVolume, type Removal } from "./remove.ts";

export type Item = VolumeRef & Marked;

export interface ItemKind<Spec, T extends Item> {
  store(backend: Backend): Pick<Store<Spec, T>, "find" | "create">;
  remove(backend: Backend, item: T, removal: Removal<T>): Promise<void>;
}

export const VOLUME_ITEMS: ItemKind<VolumeSpec, Volume> = { store: ({ volumes }) => volumes, remove: removeVolume };
export const SNAPSHOT_ITEMS: ItemKind<SnapshotSpec, Snapshot> = { store: snapshotsOf, remove: removeSnapshot };

/** The owner's items that a delayed request may have made. One that has been renamed, retained or imported is wanted. */
export async function findLateTwins<T extends Item>(
  backend: Backend,
  kind: ItemKind<never, T>,
  owner: Owner,
  call: FindCall,
): Promise<T[]> {
  return (await kind.store(backend).find(owner, call)).filter(isAsCreated);
}
