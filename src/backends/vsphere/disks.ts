// Finding disks. vCenter can only be asked about one datastore at a time, and administrators move disks between them.
import * as z from "zod/mini";
import { mapLimited, UNINTERRUPTED } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { isUuid } from "../../base/text.ts";
import type { Call, ListCall, Listing, RecordedNames } from "../backend.ts";
import { SharedRead } from "../shared/shared-read.ts";
import type { Datastore, Datastores } from "./datastores.ts";
import { Fault, ignoring } from "./faults.ts";
import { parseFile, wwnOf, type DiskFile } from "./identity.ts";
import { about, aboutFile, aliasesOf, diskOf, DiskSnapshot, VStorageObject, type Disk } from "./resources.ts";
import { many, wrappedId } from "./shapes.ts";
import type { Session, Vcenter } from "./vcenter.ts";
import type { Fields } from "./xml.ts";

const PARALLEL_READS = 8;
const SHARED: Call = { signal: UNINTERRUPTED };

export interface Catalog {
  datastores: Datastore[];
  /** Where each first-class disk is, by id. */
  places: Map<string, Datastore>;
  /** The datastores that could not be listed. */
  unlisted: Datastore[];
}

export class Disks {
  /** The other names that the cluster has recorded for a disk. They outlast a move to another datastore. */
  recordedNames?: RecordedNames;
  readonly #vcenter: Vcenter;
  readonly #datastores: Datastores;
  /**
   * Each first-class disk as it was last read. This only says where to look, and spares a search from reading every
   * disk.
   */
  readonly #seen = new Map<string, Disk>();
  readonly #catalog = new SharedRead(0, () => this.#readCatalog());
  readonly #indexed = new SharedRead(0, () => this.#index());

  constructor(vcenter: Vcenter, datastores: Datastores) {
    this.#vcenter = vcenter;
    this.#datastores = datastores;
  }

  /** `undefined` is no proof that it is gone. */
  async get(id: string, call: Call): Promise<Disk | undefined> {
    const file = parseFile(id);
    if (file) return this.#atPath(file, call);
    const disk = await this.#withId(id, call);
    if (!disk || disk.owner) return disk;
    // An in-tree PV may still name the disk by the path that it had when VMware's driver registered it.
    return { ...disk, registeredPaths: await this.recordedNames?.byReplacedDriver(id, call) };
  }

  async #withId(id: string, call: Call): Promise<Disk | undefined> {
    const lastSeenOn = this.#seen.get(id)?.datastore;
    const unmoved = lastSeenOn && (await this.#retrieve(id, lastSeenOn, call).catch(unlessRefusal));
    if (unmoved) return unmoved;
    const place = (await this.catalog(call)).places.get(id);
    return place && this.#retrieve(id, place, call);
  }

  /** The first-class disks that match, freshly read. */
  async matching(matches: (disk: Disk) => boolean, call: Call): Promise<Disk[]> {
    await this.#indexed.get(undefined, call.signal);
    const found = await Promise.all([...this.#seen.values()].filter(matches).map(({ id }) => this.get(id, call)));
    return found.filter((disk) => disk !== undefined).filter(matches);
  }

  async list(call: ListCall): Promise<Listing<Disk>> {
    const { places, unlisted } = await this.catalog(call);
    const listing = await this.#retrieveEach([...places], call);
    for (const datastore of unlisted.filter(({ isAccessible }) => !isAccessible)) {
      const failure = new Failure("Refused", `datastore ${datastore.name} is not accessible`, {
        fix: "Reconnect it in vCenter.",
      });
      listing.unreadable.push({ id: `[${datastore.name}]`, failure });
    }
    return listing;
  }

  catalog({ signal }: Call): Promise<Catalog> {
    return this.#catalog.get(undefined, signal);
  }

  /** Notes a disk as vCenter has just described it. */
  remember(described: VStorageObject, datastore: Datastore): Disk {
    const disk = diskOf(described, datastore);
    this.#seen.set(disk.id, disk);
    return disk;
  }

  forget({ firstClassId = "" }: Disk): void {
    this.#seen.delete(firstClassId);
  }

  async snapshotsOf(disk: Disk, call: Call): Promise<DiskSnapshot[]> {
    if (!disk.firstClassId) return [];
    const Info = z.union([z.object({ snapshots: many(DiskSnapshot) }), z.literal("")]);
    const info = await this.#vcenter.call("RetrieveSnapshotInfo", about(disk), Info, call);
    return info ? info.snapshots : [];
  }

  async #retrieve(firstClassId: string, datastore: Datastore, call: Call): Promise<Disk | undefined> {
    const found = await this.#vcenter
      .call("RetrieveVStorageObject", about({ firstClassId, datastore }), VStorageObject, call)
      .catch(ignoring("NotFound"));
    return found && this.remember(found, datastore);
  }

  async #retrieveEach(places: readonly [string, Datastore][], call: ListCall): Promise<Listing<Disk>> {
    const listing: Listing<Disk> = { items: [], unreadable: [] };
    let begun = 0;
    await mapLimited(places, PARALLEL_READS, async ([id, datastore]) => {
      call.count?.(++begun, places.length);
      try {
        const disk = await this.#retrieve(id, datastore, call);
        if (disk) listing.items.push(disk);
      } catch (error) {
        if (!(error instanceof Fault || (error instanceof Failure && error.code === "BadReply"))) throw error;
        listing.unreadable.push({ id, failure: error });
      }
    });
    return listing;
  }

  async #readCatalog(): Promise<Catalog> {
    const datastores = await this.#datastores.all(SHARED);
    const catalog: Catalog = { datastores, places: new Map(), unlisted: [] };
    await mapLimited(datastores, PARALLEL_READS, async (datastore) => {
      const fields = (session: Session): Fields => ({ _this: session.vStorageObjectManager, datastore: datastore.ref });
      const ids = datastore.isAccessible
        ? await this.#vcenter.call("ListVStorageObject", fields, many(wrappedId), SHARED).catch((error: unknown) => {
            // A datastore that refuses the listing for any reason other than this user's rights is treated as
            // inaccessible.
            unlessRefusal(error);
            if ((error as Fault).code !== "Permission") datastore = { ...datastore, isAccessible: false };
          })
        : undefined;
      if (!ids) catalog.unlisted.push(datastore);
      for (const id of ids ?? []) catalog.places.set(id, datastore);
    });
    return catalog;
  }

  async #index(): Promise<void> {
    const earlier = [...this.#seen.keys()];
    const { places } = await this.catalog(SHARED);
    for (const id of earlier) if (!places.has(id)) this.#seen.delete(id);
    await this.#retrieveEach(
      [...places].filter(([id, { url }]) => this.#seen.get(id)?.datastore.url !== url),
      SHARED,
    );
  }

  /**
   * VMware's CSI driver registers an in-tree volume as a first-class disk, which may then move or get a snapshot. It
   * names that disk after the path only up to vCenter 7.0.0, so an id that the cluster has on record comes first.
   */
  async #atPath({ path, datastore: name }: DiskFile, call: Call): Promise<Disk | undefined> {
    const asAsked = { id: path, name: path };
    const onPVs = this.recordedNames?.onPVs(path).filter(isUuid) ?? [];
    const [recordedId, rival] = new Set(
      onPVs.length > 0 ? onPVs : await this.recordedNames?.byReplacedDriver(path, call),
    );
    const recorded = recordedId && !rival ? await this.get(recordedId, call) : undefined;
    if (recorded) return { ...recorded, ...asAsked };
    const registered = await this.matching((disk) => aliasesOf(disk).includes(path), call);
    const inPlace = registered.find((disk) => disk.path === path);
    if (inPlace) return { ...inPlace, ...asAsked };

    const [datastore, namesake] = (await this.#datastores.all(call)).filter((one) => one.name === name);
    if (namesake || registered.length > 1) {
      throw new Failure("Conflict", `${path} could be either of two disks`, {
        fix: "Name only the cluster's own datacenters in csi-vsphere.conf, and rename any copy of the disk.",
      });
    }
    if (registered[0]) return { ...registered[0], ...asAsked };
    if (!datastore?.isAccessible) return undefined;
    const uuid = await this.#vcenter
      .call("QueryVirtualDiskUuid", aboutFile({ path, datastore }), z.string(), call)
      .catch(ignoring("FileNotFound"));
    if (uuid === undefined) return undefined;
    return {
      ...asAsked,
      path,
      datastore,
      wwn: wwnOf(uuid),
      bytes: 0,
      isThin: true,
      tracksChanges: false,
      consumers: [],
    };
  }
}

function unlessRefusal(error: unknown): undefined {
  if (error instanceof Fault) return undefined;
  throw error;
}
