// Whose a volume at a back end is, going by its marks and its users. It tells a leak from data that is kept.
import { chapSecretName } from "../access/chap.ts";
import type { Volume } from "../backends/backend.ts";
import { ownerTagOf } from "../backends/shared/marks.ts";
import { keyOf } from "../kube/objects.ts";
import { pvNameFor, type Claim } from "../records/claim.ts";
import type { PV } from "../records/pv.ts";
import type { Cluster } from "./cluster.ts";
import { identify, usersOf } from "./users.ts";

export type Ownership =
  | { is: "referenced"; volumes: readonly [PV, ...PV[]] }
  | { is: "in-progress"; why: string }
  /** Its claim is still there, and names a PV that is not. */
  | { is: "lost-pv"; claim: Claim }
  /** Its claim waits, and has no record of it, as after a restore of etcd. */
  | { is: "unbound-claim"; claim: Claim }
  | { is: "other-deployment"; provisioner?: string; isImported: boolean }
  | { is: "unknown" }
  /** It has one of Stowage's marks, but Stowage's request would not have made it. */
  | { is: "copy" }
  /** The back end keeps a snapshot as a disk, and this is one. */
  | { is: "snapshot"; content?: string }
  // The rest are this deployment's, and nothing refers to them.
  | { is: "duplicate"; of: PV }
  /** `isMarked` is false if only its CHAP Secret suggests so. */
  | { is: "retained"; isMarked: boolean }
  | { is: "orphan" };

/** Whether someone other than this deployment made the volume, or has taken it over. */
export function isOthers({ is }: Ownership): boolean {
  return is === "unknown" || is === "copy" || is === "other-deployment";
}

export class Standings {
  readonly #cluster: Cluster;
  readonly #claimsByUid: ReadonlyMap<string, Claim>;
  readonly #migrating: ReadonlySet<string>;

  /** `migrating` has the ids of the volumes whose PV is being replaced. */
  constructor(cluster: Cluster, migrating: ReadonlySet<string> = new Set()) {
    this.#cluster = cluster;
    this.#migrating = migrating;
    this.#claimsByUid = new Map(Array.from(cluster.claims.values(), (claim) => [claim.uid, claim]));
  }

  isOurs(volume: Volume): boolean {
    return ownerTagOf(volume) === this.#cluster.ownerTag;
  }

  ownershipOf(volume: Volume): Ownership {
    const users = usersOf(this.#cluster, identify(volume));
    const [first, ...others] = users.pvs;
    if (first) return { is: "referenced", volumes: [first, ...others] };
    if (this.#migrating.has(volume.id)) return { is: "in-progress", why: "stowage migrate is replacing its PV" };
    const [[attachment], [lost], [node], [content]] = [users.attachments, users.claims, users.nodes, users.contents];
    if (content || volume.isSnapshot) return { is: "snapshot", content: content?.name };
    if (attachment) return { is: "in-progress", why: `VolumeAttachment ${attachment.name} still refers to it` };
    if (lost) return { is: "lost-pv", claim: lost };
    if (node && this.isOurs(volume)) return { is: "in-progress", why: `node ${node.name} still lists it as in use` };
    return this.#byMarks(volume);
  }

  #byMarks(volume: Volume): Ownership {
    const cluster = this.#cluster;
    const { id, owner, copiedMark, isRenamed, currentOwner } = volume;
    if (!owner) return { is: copiedMark ? "copy" : "unknown" };
    const claim = this.#claimsByUid.get(owner.uid);
    if (claim?.intent) return { is: "in-progress", why: `claim ${claim.key} is being provisioned` };
    if (claim && !claim.volumeName) return { is: "unbound-claim", claim };
    if (!this.isOurs(volume)) {
      const tag = currentOwner?.tag ?? owner.tag;
      return { is: "other-deployment", provisioner: cluster.provisionerWithTag(tag), isImported: tag !== owner.tag };
    }
    if (currentOwner?.isRetained) return { is: "retained", isMarked: true };
    if (isRenamed) return { is: "copy" };
    const winner = cluster.pvs.get(pvNameFor(owner));
    if (winner) return { is: "duplicate", of: winner };
    const hasChapSecret = cluster.secrets.get(keyOf({ namespace: cluster.namespace, name: chapSecretName(id) }));
    return hasChapSecret ? { is: "retained", isMarked: false } : { is: "orphan" };
  }
}
