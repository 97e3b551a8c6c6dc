import { LRUCache } from "lru-cache";
import * as z from "zod/mini";
import { abortable, UNINTERRUPTED } from "../../base/async.ts";
import { excerpt } from "../../base/text.ts";
import type { Call } from "../backend.ts";
import { badParameter } from "../shared/parameters.ts";
import { namesOf, type Datastore } from "./datastores.ts";
import type { DiskIdentity } from "./devices.ts";
import { ignoring } from "./faults.ts";
import { many, ref } from "./shapes.ts";
import type { Send, Vcenter } from "./vcenter.ts";
import { Ref, type Fields } from "./xml.ts";

/** Long enough for a batch of claims to share one look-up, which takes three requests. */
const REMEMBERED_MS = 5_000;
const SERVICE_INSTANCE = new Ref("PbmServiceInstance", "ServiceInstance");

const ServiceContent = z.object({ profileManager: ref, placementSolver: ref });
const ProfileId = z.object({ uniqueId: z.string() });
const Profile = z.object({ profileId: ProfileId, name: z.string() });
const Compatibility = z.object({ hub: z.object({ hubId: z.string() }), error: many(z.unknown()) });

export interface Policy {
  id: string;
  /** The ids of the datastores that satisfy it. */
  datastores: Set<string>;
}

export function profileOf(policyId: string | undefined): Fields | undefined {
  return policyId ? { $type: "VirtualMachineDefinedProfileSpec", profileId: policyId } : undefined;
}

/** Storage policies, by name. */
export class Policies {
  readonly #vcenter: Vcenter;
  #managers?: z.infer<typeof ServiceContent>;
  readonly #recent = new LRUCache<string, Policy, readonly Datastore[]>({
    max: 100,
    ttl: REMEMBERED_MS,
    ignoreFetchAbort: true,
    fetchMethod: (name, _stale, { context }) => this.#read(name, context),
  });

  constructor(vcenter: Vcenter) {
    this.#vcenter = vcenter;
  }

  named(name: string, datastores: readonly Datastore[], { signal }: Call): Promise<Policy> {
    return abortable(this.#recent.forceFetch(name, { context: datastores }), signal);
  }

  /** The id of the policy that a first-class disk has now, if it has one. */
  idOn({ firstClassId }: DiskIdentity, call: Call): Promise<string | undefined> {
    return this.#vcenter.inSession(call, async (_session, send) => {
      const { profileManager } = await this.#readManagers(send);
      const query = { _this: profileManager, entity: { objectType: "virtualDiskUUID", key: firstClassId } };
      return (await send("PbmQueryAssociatedProfile", query, many(ProfileId)))[0]?.uniqueId;
    });
  }

  /**
   * The policy to repeat in a reconfigure of a disk's VM, which could otherwise give the disk its datastore's default.
   * A user whose classes name no policy need not have the privilege to read one, and a plain VMDK has none to read.
   */
  async idToKeep(disk: DiskIdentity, call: Call): Promise<string | undefined> {
    return disk.firstClassId ? this.idOn(disk, call).catch(ignoring("NoPermission")) : undefined;
  }

  async #readManagers(send: Send): Promise<z.infer<typeof ServiceContent>> {
    return (this.#managers ??= await send("PbmRetrieveServiceContent", { _this: SERVICE_INSTANCE }, ServiceContent));
  }

  #read(name: string, datastores: readonly Datastore[]): Promise<Policy> {
    return this.#vcenter.inSession({ signal: UNINTERRUPTED }, async (_session, send) => {
      const managers = await this.#readManagers(send);
      const _this = managers.profileManager;
      const query = { _this, resourceType: { resourceType: "STORAGE" }, profileCategory: "REQUIREMENT" };
      const profileIds = await send("PbmQueryProfile", query, many(ProfileId));
      const all = profileIds.length > 0 ? await send("PbmRetrieveContent", { _this, profileIds }, many(Profile)) : [];
      const profile = all.find((one) => one.name === name)?.profileId;
      if (!profile) {
        throw badParameter(
          `vCenter shows this user no storage policy "${excerpt(name, 80)}"`,
          `Create it, or set storagePolicyName to one of: ${namesOf(all)}.`,
        );
      }
      const hubsToSearch = datastores.map((datastore) => ({ hubType: "Datastore", hubId: datastore.ref.id }));
      const check = { _this: managers.placementSolver, hubsToSearch, profile };
      const results = await send("PbmCheckCompatibility", check, many(Compatibility));
      const compatible = results.filter(({ error }) => error.length === 0);
      return { id: profile.uniqueId, datastores: new Set(compatible.map(({ hub }) => hub.hubId)) };
    });
  }
}
