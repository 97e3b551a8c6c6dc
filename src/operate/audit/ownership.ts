// Whose a volume is, and what refers to it.
import type { Volume } from "../../backends/backend.ts";
import { UNINTERRUPTED } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { ownerTag } from "../../config/names.ts";
import { CLUSTER_ANCHOR } from "../../cluster/permissions.ts";
import { keyOf } from "../../kube/objects.ts";
import type { Claim } from "../../records/claim.ts";
import { KEYS } from "../../records/keys.ts";
import { chapSecretName } from "../../records/secret.ts";
import type { PV } from "../../records/pv.ts";
import { listJournals } from "../migrate/journals.ts";
import type { ClusterView } from "../cluster-view.ts";

export type Ownership =
  | { is: "referenced"; volumes: readonly [PV, ...PV[]] }
  | { is: "in-progress"; why: string }
  /** Its claim is still there, and names a PV that is not. */
  | { is: "lost-pv"; claim: Claim }
  | { is: "other-deployment"; provisioner?: string }
  | { is: "unknown" }
  // The rest carry our tag, and nothing refers to them.
  | { is: "duplicate"; of: PV }
  | { is: "retained" }
  | { is: "orphan" };

/** The cluster's references to volumes, read after those volumes were seen at the back end. */
export class References {
  readonly #view: ClusterView;
  readonly #clusterId: string;
  readonly #claimsByUid: ReadonlyMap<string, Claim>;
  /** Claims that name a PV which does not exist, by that name. */
  readonly #lostClaims = new Map<string, Claim>();
  readonly #migrating: ReadonlySet<string>;

  private constructor(view: ClusterView, clusterId: string, migrating: ReadonlySet<string>) {
    this.#view = view;
    this.#clusterId = clusterId;
    this.#migrating = migrating;
    this.#claimsByUid = new Map(Array.from(view.claims.values(), (claim) => [claim.uid, claim]));
    for (const claim of view.claims.values()) {
      if (claim.volumeName && !view.pvs.get(claim.volumeName)) this.#lostClaims.set(claim.volumeName, claim);
    }
  }

  static async read(view: ClusterView): Promise<References> {
    const anchor = await view.client.get(CLUSTER_ANCHOR);
    if (!anchor) throw new Failure("NotFound", "namespace kube-system is missing", { fix: "Check the cluster." });
    // An intent or a journal is closed only once its PV exists, so in this order one of the two is always seen.
    const [journals] = await Promise.all([listJournals(view), view.claims.load(UNINTERRUPTED)]);
    await Promise.all([view.pvs, view.attachments, view.secrets].map((cache) => cache.load(UNINTERRUPTED)));
    const open = [...journals.values(), ...(await listJournals(view)).values()].filter(({ finished }) => !finished);
    return new References(view, anchor.metadata.uid, new Set(open.map(({ volumeId }) => volumeId)));
  }

  isOurs({ owner }: Volume): boolean {
    return owner?.tag === ownerTag(this.#clusterId, this.#view.names.provisioner);
  }

  ownershipOf(volume: Volume): Ownership {
    const view = this.#view;
    const { id, owner } = volume;
    const [first, ...others] = view.volumesUsing(volume);
    if (first) return { is: "referenced", volumes: [first, ...others] };
    if (this.#migrating.has(id)) return { is: "in-progress", why: "stowage migrate is replacing its PV" };
    const [attachment] = view.attachmentsWithId(id);
    if (attachment) return { is: "in-progress", why: `VolumeAttachment ${attachment.name} still refers to it` };
    const lost = [importedPVName(id), `pvc-${owner?.uid}`].flatMap((name) => this.#lostClaims.get(name) ?? []);
    if (lost[0]) return { is: "lost-pv", claim: lost[0] };
    if (!owner) return { is: "unknown" };

    const claim = this.#claimsByUid.get(owner.uid);
    const winner = view.pvs.get(`pvc-${owner.uid}`);
    if (claim && (claim.intent || !claim.volumeName))
      return { is: "in-progress", why: `claim ${claim.key} is being provisioned` };
    if (!this.isOurs(volume)) return { is: "other-deployment", provisioner: this.#nameBehind(owner.tag) };
    if (winner) return { is: "duplicate", of: winner };
    const hasChapSecret = view.secrets.get(keyOf({ namespace: view.namespace, name: chapSecretName(id) }));
    return { is: hasChapSecret ? "retained" : "orphan" };
  }

  #nameBehind(tag: string): string | undefined {
    const names = Array.from(this.#view.leases.values(), ({ annotations }) => annotations[KEYS.provisioner] ?? "");
    return names.find((name) => ownerTag(this.#clusterId, name) === tag);
  }
}

export function importedPVName(volumeId: string): string {
  return `stowage-${volumeId}`;
}

export function isRemovable({ is }: Ownership): boolean {
  return is === "orphan" || is === "retained" || is === "duplicate";
}
