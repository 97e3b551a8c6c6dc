// Tenants who snapshot, restore and clone all through a chaos run, and then delete everything in any order.
import { deepStrictEqual } from "node:assert";
import { volumeIdOf } from "../rig.ts";
import { contentOf, fromClaim, fromSnapshot, requestSnapshot, snapshotClass, whenReady } from "../snapshots.ts";
import { sleep, until } from "../wait.ts";

const PATIENCE = { timeout: 900_000, interval: 400 };

export class Copiers {
  #rig;
  #random;
  #stories = [];
  counts = { snapshots: 0, restores: 0, clones: 0, abandoned: 0 };

  constructor(rig, random) {
    this.#rig = rig;
    this.#random = random;
  }

  async prepare() {
    this.#rig.snapshotClass = await snapshotClass(this.#rig);
  }

  /** Starts one tenant, who goes on through the faults that follow. */
  begin() {
    const random = this.#random;
    const choices = {
      abandonAt: random.below(5),
      delayMs: random.below(400),
      order: [1, 2, 3, 4].map(() => random.below(1000)),
    };
    const story = this.#tell(`source-${this.#stories.length}`, choices);
    story.catch(() => {});
    this.#stories.push(story);
  }

  async finish() {
    await Promise.all(this.#stories);
    await until("every snapshot to go", async () => (await this.#rig.sim.snapshots()).length === 0, PATIENCE);
  }

  async #tell(name, { abandonAt, delayMs, order }) {
    const rig = this.#rig;
    const objects = [];
    // The API server restarts now and then, and may have taken a request that it never answered.
    const create = async (kind, objectName, send) => {
      const once = async () => (await rig.api.get(kind, `${rig.tenant}/${objectName}`)) ?? send();
      objects.push(await until(`${kind} ${objectName} to be created`, once, PATIENCE));
      return objects.at(-1);
    };
    const claim = (claimName, fields) =>
      create("PersistentVolumeClaim", claimName, () => rig.claim({ name: claimName, ...fields }));
    const bound = (object) => until(`${object.metadata.name}'s PV`, () => rig.bound(object, PATIENCE), PATIENCE);

    const source = await claim(name);
    await bound(source);
    const snapshot = await create("VolumeSnapshot", name, () => requestSnapshot(rig, source, { name }));
    if (abandonAt > 0) {
      await until("the snapshot", () => whenReady(rig, snapshot, PATIENCE), PATIENCE);
      this.counts.snapshots++;
      const copies = [
        await claim(`${name}-restore`, { size: "2Gi", ...fromSnapshot(snapshot) }),
        await claim(`${name}-clone`, fromClaim(source)),
      ];
      if (abandonAt > 1) {
        const ids = (await Promise.all(copies.map(bound))).map(volumeIdOf);
        const volumes = await until("the back end's list", () => rig.sim.volumes(), PATIENCE);
        const made = ids
          .map((id) => volumes.find((one) => one.id === id))
          .map(({ size, sourceId }) => [size, Boolean(sourceId)]);
        deepStrictEqual(made, [
          [2 * rig.descriptor.gib, true],
          [rig.descriptor.gib, true],
        ]);
        this.counts.restores++;
        this.counts.clones++;
      }
    }
    if (abandonAt <= 1) this.counts.abandoned++;
    await sleep(delayMs);
    for (const [, object] of objects.map((one, index) => [order[index], one]).toSorted(([a], [b]) => a - b)) {
      await until("a delete to be taken", () => rig.delete(object).then(() => true), PATIENCE);
    }
    for (const object of [...objects, contentOf(snapshot)]) await rig.gone(object, PATIENCE);
  }
}
