// Which volumes of a claim's late creates are wanted.
import type { Volume } from "../../backends/backend.ts";
import { identify } from "../../cluster/users.ts";
import { VOLUME_ITEMS } from "../../lifecycle/items.ts";
import { isUnwanted, pvNameFor } from "../../records/claim.ts";
import type { Context } from "../controller.ts";
import { LateCreates } from "../creation/late-creates.ts";
import { deleteChapSecret } from "../volume/chap-secrets.ts";

export function watchLateVolumes(context: Context): void {
  const { cluster, leader, leaderGuard } = context;
  const lateCreates = context.shared(LateCreates);
  lateCreates.register<Volume>({
    kind: VOLUME_ITEMS,
    handles: ({ sourceId }) => sourceId === undefined,
    identify: (volume) => identify(volume),
    recorded: (uid) => cluster.pvs.get(pvNameFor({ uid }))?.references,
    async mayBeTaken(uid, { claim: key }) {
      const pv = await cluster.pvs.fetch({ name: pvNameFor({ uid }) }, leaderGuard);
      if (pv) await cluster.pvs.caughtUpWith(pv, leader.signal);
      const claim = cluster.claims.get(key);
      return !pv && claim?.uid === uid && !isUnwanted(claim);
    },
    beforeRemove: ({ id }) => deleteChapSecret(context, id),
    describe: (id, { claim }) =>
      `volume ${id}, which a delayed request made for claim ${claim} and no PV ever recorded`,
    step: "delete",
    reasons: { progress: "VolumeDeleting", failure: "VolumeFailedDelete" },
  });
  cluster.pvs.subscribe(leader.signal, (name, pv) => pv && lateCreates.keep(name.replace(/^pvc-/, ""), pv.references));
  cluster.claims.subscribe(leader.signal, (_, after, before) => {
    if (before && before.uid !== after?.uid && !before.volumeName) lateCreates.keep(before.uid, []);
  });
}
