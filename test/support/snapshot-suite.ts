// What every back end with snapshots does, under the real snapshot-controller.
import { addMachine, requestAttachment } from "./machines.ts";
import { volumeIdOf } from "./rig.ts";
import { scenario } from "./scenario.ts";
import {
  contentOf,
  fromClaim,
  fromSnapshot,
  preProvision,
  snapshotClass,
  takeSnapshot,
  whenReady,
} from "./snapshots.ts";

const sizeOf = async (rig, pv) => (await rig.sim.volumes()).find(({ id }) => id === volumeIdOf(pv)).size;
const sourceOf = async (rig, pv) => (await rig.sim.volumes()).find(({ id }) => id === volumeIdOf(pv)).sourceId;

/** `dependOnSource`: a volume outlasts its snapshots. Such back ends also copy a volume that is in use. */
export function snapshotSuite(backend, { dependOnSource }) {
  scenario(
    "a snapshot is restored larger, a volume is cloned, and deleting all leaves nothing",
    async ({ stage, expect }) => {
      const rig = await stage({ backend });
      const { claim, pv } = await rig.provision();
      const attachment = dependOnSource && (await requestAttachment(rig, pv, (await addMachine(rig)).node));
      if (attachment) await rig.when(attachment, ({ status }) => status.attached);

      const { snapshot, content, handle } = await takeSnapshot(rig, claim);
      expect(snapshot.status.restoreSize).toBe("1Gi");
      expect(Math.abs(Date.parse(snapshot.status.creationTime) - Date.now())).toBeLessThan(600_000);
      expect((await rig.sim.snapshots()).map(({ id }) => id)).toEqual([handle]);

      const restored = await rig.provision({ size: "3Gi", ...fromSnapshot(snapshot) });
      const cloned = await rig.provision({ size: "2Gi", ...fromClaim(claim) });
      expect([restored, cloned].map((one) => one.pv.spec.capacity.storage)).toEqual(["3Gi", "2Gi"]);
      expect([await sizeOf(rig, restored.pv), await sizeOf(rig, cloned.pv)]).toEqual([3 * 2 ** 30, 2 * 2 ** 30]);
      expect(await sourceOf(rig, cloned.pv)).toBe(volumeIdOf(pv));
      expect(handle).toContain(await sourceOf(rig, restored.pv));
      // The node formats only a disk that carries this.
      for (const copy of [restored, cloned])
        expect(copy.pv.metadata.annotations).not.toHaveProperty(["stowage.internal/empty-for"]);

      if (attachment) await rig.delete(attachment);
      await rig.delete(claim);
      if (dependOnSource) {
        await rig.event(
          pv,
          "VolumeFailedDelete",
          new RegExp(`has snapshots: VolumeSnapshot ${rig.tenant}/${snapshot.metadata.name}`),
        );
      } else await rig.gone(pv);
      await Promise.all([snapshot, restored.claim, cloned.claim].map(rig.delete));
      for (const object of [snapshot, content, pv, restored.pv, cloned.pv]) await rig.gone(object);
      expect([await rig.sim.volumes(), await rig.sim.snapshots()]).toEqual([[], []]);
      expect(rig.sim.failedTasks?.() ?? []).toEqual([]);
      expect(rig.sim.malformed ?? []).toEqual([]);
    },
  );

  scenario(
    "a retained snapshot is brought back, restored, and deleted with its last content",
    async ({ stage, expect }) => {
      const rig = await stage({ backend });
      const { claim } = await rig.provision();
      const { snapshot, handle } = await takeSnapshot(rig, claim, { snapshots: await snapshotClass(rig, "Retain") });
      await rig.delete(snapshot);
      await rig.gone(snapshot);
      await rig.delete(contentOf(snapshot));
      await rig.gone(contentOf(snapshot));

      const [first, second] = [
        await preProvision(rig, ` ${handle.toUpperCase()}\n`, "Delete"),
        await preProvision(rig, handle, "Delete"),
      ];
      expect((await whenReady(rig, first.snapshot)).snapshot.status.restoreSize).toBe("1Gi");
      await whenReady(rig, second.snapshot);
      await rig.delete(first.snapshot);
      await rig.gone(first.content);
      await rig.provision(fromSnapshot(second.snapshot));

      await rig.delete(second.snapshot);
      await rig.gone(second.content);
      expect(await rig.sim.snapshots()).toEqual([]);
    },
  );
}
