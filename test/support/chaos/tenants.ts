import { mapLimited } from "../../../src/base/async.ts";
import { volumeIdOf } from "../rig.ts";
import { sleep } from "../wait.ts";

/** What users and other owners of the back end do meanwhile. */
export class Tenants {
  #rig;
  #random;
  #live = [];
  #retainingClass;
  /** For the invariant checker. */
  expected = { retained: [], wantedUntil: new Map(), growths: 1 };
  counts = { created: 0, deleted: 0, deletedUnbound: 0, raised: 0, retained: 0, foreign: 0 };

  constructor(rig, random, retainingClass) {
    this.#rig = rig;
    this.#random = random;
    this.#retainingClass = retainingClass;
  }

  /** Creates that many claims, and deletes or raises some of any age. Every choice is made before the first wait. */
  burst(size) {
    const random = this.#random;
    const creations = Array.from({ length: size }, () => this.#create(random.chance(0.1), random.chance(0.1)));
    const fleeting = creations.filter(() => random.chance(0.2));
    // Most claims should live long enough to be bound, so these come from the older half.
    const older = this.#live.splice(0, Math.floor(this.#live.length / 2));
    const old = Array.from({ length: Math.min(older.length, random.below(size + 1)) }, () => random.takeFrom(older));
    this.#live.unshift(...older);
    const deletions = [...fleeting, ...old].map((claim) => this.#delete(claim, random.below(400), random.chance(0.2)));
    const raises = this.#live.filter(() => random.chance(1 / this.#live.length)).map((claim) => this.#raise(claim));
    this.#live.push(...creations.filter((claim) => !fleeting.includes(claim)));
    return Promise.all([...creations, ...deletions, ...raises]);
  }

  deleteAll() {
    return mapLimited(this.#live.splice(0), 8, (claim) => this.#delete(claim, 0, false));
  }

  async #create(isRetained, hasLookalike) {
    const { sim, backend, tenant, className } = this.#rig;
    const name = `claim-${this.counts.created++}`;
    const claim = await this.#rig.claim({ name, storageClassName: isRetained ? this.#retainingClass : className });
    if (hasLookalike) {
      // As another cluster would name it after restoring this one's claims.
      const { uid } = claim.metadata;
      const kind = backend.replace("heketi-", "");
      sim.plant(backend === "ovirt" ? { name: `pvc-${uid}` } : { kind, name: `vol_${tenant}_${name}_00000000_${uid}` });
      this.counts.foreign++;
    }
    return claim;
  }

  async #raise(creation) {
    const claim = await this.#rig.reread(await creation);
    if (claim.status.phase !== "Bound" || claim.spec.resources.requests.storage === "3Gi") return;
    await this.#rig.patch(claim, { spec: { resources: { requests: { storage: "3Gi" } } } });
    this.counts.raised++;
  }

  async #delete(creation, delayMs, withVolume) {
    const rig = this.#rig;
    await sleep(delayMs);
    const claim = await rig.reread(await creation);
    const pv = claim.status.phase === "Bound" && (await rig.api.get("PersistentVolume", claim.spec.volumeName));
    if (!pv) this.counts.deletedUnbound++;
    if (pv && pv.spec.persistentVolumeReclaimPolicy === "Retain") {
      this.expected.retained.push(volumeIdOf(pv));
      this.counts.retained++;
    }
    if (pv && withVolume) await rig.delete(pv);
    this.expected.wantedUntil.set(claim.metadata.uid, rig.sim.history.length);
    await rig.delete(claim);
    this.counts.deleted++;
  }
}
