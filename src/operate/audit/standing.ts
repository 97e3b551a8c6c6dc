// Whose a volume is, and what refers to it.
import type { Volume } from "../../backends/backend.ts";
import { UNINTERRUPTED } from "../../base/async.ts";
import { Failure } from "../../base/failure.ts";
import { ownerTag } from "../../config/names.ts";
import { CLUSTER_ANCHOR } from "../../controllers/permissions.ts";
import { keyOf } from "../../kube/objects.ts";
import type { Claim } from "../../records/claim.ts";
import { KEYS } from "../../records/keys.ts";
import { chapSecretName } from "../../records/secret.ts";
import type { AnyVolume } from "../../records/volume.ts";
import { listJournals } from "../migrate/journals.ts";
import type { Survey } from "../survey.ts";

export type Standing =
  | { is: "referenced"; volumes: readonly [AnyVolume, ...AnyVolume[]] }
  | { is: "in-progress"; why: string }
  /** Its claim is still there, and names a PV that is not. */
  | { is: "lost-pv"; claim: Claim }
  | { is: "other-deployment"; provisioner?: string }
  | { is: "unknown" }
  // The rest carry our tag, and nothing refers to them.
  | { is: "duplicate"; of: AnyVolume }
  | { is: "retained" }
  | { is: "orphan" };

/** The cluster's references to volumes, read after those volumes were seen at the back end. */
export class References {
  readonly #survey: Survey;
  readonly #clusterId: string;
  readonly #claimsByUid: ReadonlyMap<string, Claim>;
  /** Claims that name a PV which does not exist, by that name. */
  readonly #bereftClaims = new Map<string, Claim>();
  readonly #migrating: ReadonlySet<string>;

  private constructor(survey: Survey, clusterId: string, migrating: ReadonlySet<string>) {
    this.#survey = survey;
    this.#clusterId = clusterId;
    this.#migrating = migrating;
    this.#claimsByUid = new Map(Array.from(survey.claims.values(), (claim) => [claim.uid, claim]));
    for (const claim of survey.claims.values()) {
      if (claim.volumeName && !survey.volumes.get(claim.volumeName)) this.#bereftClaims.set(claim.volumeName, claim);
    }
  }

  static async read(survey: Survey): Promise<References> {
    const anchor = await survey.client.get(CLUSTER_ANCHOR);
    if (!anchor) throw new Failure("NotFound", "namespace kube-system is missing", { fix: "Check the cluster." });
    // An intent or a journal is closed only once its PV exists, so in this order one of the two is always seen.
    const [journals] = await Promise.all([listJournals(survey), survey.claims.load(UNINTERRUPTED)]);
    await Promise.all([survey.volumes, survey.attachments, survey.secrets].map((cache) => cache.load(UNINTERRUPTED)));
    const open = [...journals.values(), ...(await listJournals(survey)).values()].filter(({ finished }) => !finished);
    return new References(survey, anchor.metadata.uid, new Set(open.map(({ volumeId }) => volumeId)));
  }

  isOurs({ owner }: Volume): boolean {
    return owner?.tag === ownerTag(this.#clusterId, this.#survey.names.provisioner);
  }

  standingOf(volume: Volume): Standing {
    const survey = this.#survey;
    const { id, owner } = volume;
    const [first, ...others] = survey.volumesUsing(volume);
    if (first) return { is: "referenced", volumes: [first, ...others] };
    if (this.#migrating.has(id)) return { is: "in-progress", why: "stowage migrate is replacing its PV" };
    const [attachment] = survey.attachmentsWithId(id);
    if (attachment) return { is: "in-progress", why: `VolumeAttachment ${attachment.name} still refers to it` };
    const bereft = [takenBackName(id), `pvc-${owner?.uid}`].flatMap((name) => this.#bereftClaims.get(name) ?? []);
    if (bereft[0]) return { is: "lost-pv", claim: bereft[0] };
    if (!owner) return { is: "unknown" };

    const claim = this.#claimsByUid.get(owner.uid);
    const winner = survey.volumes.get(`pvc-${owner.uid}`);
    if (claim && (claim.intent || !claim.volumeName))
      return { is: "in-progress", why: `claim ${claim.key} is being provisioned` };
    if (!this.isOurs(volume)) return { is: "other-deployment", provisioner: this.#nameBehind(owner.tag) };
    if (winner) return { is: "duplicate", of: winner };
    const hasChapSecret = survey.secrets.get(keyOf({ namespace: survey.namespace, name: chapSecretName(id) }));
    return { is: hasChapSecret ? "retained" : "orphan" };
  }

  #nameBehind(tag: string): string | undefined {
    const names = Array.from(this.#survey.leases.values(), ({ annotations }) => annotations[KEYS.provisioner] ?? "");
    return names.find((name) => ownerTag(this.#clusterId, name) === tag);
  }
}

export function takenBackName(volumeId: string): string {
  return `stowage-${volumeId}`;
}

export function isRemovable({ is }: Standing): boolean {
  return is === "orphan" || is === "retained" || is === "duplicate";
}
