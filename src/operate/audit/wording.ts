import type { Volume } from "../../backends/backend.ts";
import { formatQuantity, GIB } from "../../base/quantity.ts";
import type { Ownership } from "../../cluster/standings.ts";
import { STATIC_PV } from "../../controllers/volume/decide.ts";
import { claimKeyOf, type PV } from "../../records/pv.ts";
import { note, ok, problem, type Verdict } from "../../cluster/findings.ts";

export type Judgement = Verdict & { code: string };

/** `holdsMarks` says that the volume's back end would show it if another cluster had imported it, or if it was retained. */
export function judgeVolume(volume: Volume, ownership: Ownership, holdsMarks = false): Judgement {
  const { id, name, bytes } = volume;
  const what = `${name}, ${formatQuantity(bytes)}`;
  const importCommand = `stowage audit --take-back ${id}`;
  const toUse = `To use its data: stowage import ${id} --class CLASS --claim NAMESPACE/CLAIM`;
  const choice = holdsMarks
    ? `${toUse}. To destroy it: stowage audit --remove ${id}`
    : `${toUse}. Its back end cannot show whether another cluster has imported it, so find that out before you remove it.`;
  const judge = (verdict: Verdict): Judgement => ({ code: ownership.is, ...verdict });
  switch (ownership.is) {
    case "referenced":
      return judgeReferenced(volume, what, ownership.volumes);
    case "in-progress":
      return judge(note(`${what}: ${ownership.why}`));
    case "lost-pv":
      return judge(
        problem(`${what}: claim ${ownership.claim.key} has lost its PV`, `${importCommand} | kubectl create -f -`),
      );
    case "unbound-claim":
      return judge(
        problem(
          `${what}: made for claim ${ownership.claim.key}, which has no record of it, as after a restore of etcd. It may hold data`,
          `The controller gives it to the claim when that is next provisioned. To bind it now: ${importCommand} | kubectl create -f -`,
        ),
      );
    case "other-deployment":
      return judge(
        ok(
          `${what}: ${ownership.isImported ? "imported" : "made"} by ${ownership.provisioner ?? "a Stowage of another name or in another cluster"}`,
        ),
      );
    case "unknown":
      return judge(ok(`${what}: no Stowage made it, and no PV here refers to it`));
    case "copy":
      return judge(
        ok(`${what}: it has a mark of Stowage's, but another name or source, so it is taken for someone's copy`),
      );
    case "snapshot":
      return judge(
        ok(`${what}: a snapshot${ownership.content ? `, of VolumeSnapshotContent ${ownership.content}` : ""}`),
      );
    case "duplicate":
      return judge(
        problem(
          `${what}: a second volume for the claim of PV ${ownership.of.name}, which has another. After a restore of etcd, this one may hold the data`,
          choice,
        ),
      );
    case "retained":
      return judge(
        ownership.isMarked
          ? note(`${what}: it was kept when its PV was deleted`, toUse)
          : note(`${what}: it has no PV, but still its CHAP Secret, so most likely a Retain PV was deleted`, choice),
      );
    case "orphan": {
      const why = holdsMarks
        ? "It is not marked as retained or imported, so it leaked, unless its PV went while Stowage could not mark it"
        : "It leaked, or a Retain PV was deleted; nothing tells which, so it may hold data";
      return judge(problem(`${what}: Stowage made it, but it has no PV. ${why}`, choice));
    }
  }
}

function judgeReferenced({ bytes, damage }: Volume, what: string, volumes: readonly [PV, ...PV[]]): Judgement {
  const [{ name, details }] = volumes;
  if (!volumes.some((volume) => volume.details?.ours || volume.details?.isStatic))
    return { code: "other-pv", ...ok(`${what}: PV ${name}, which is not ours, refers to it`) };
  if (!details || volumes.length > 1) {
    const fix = "Keep one. Set the others' reclaim policy to Retain, and then delete them.";
    return {
      code: "shared",
      ...problem(`${what}: PVs ${volumes.map((one) => one.name).join(" and ")} refer to it`, fix),
    };
  }
  if (damage) return { code: "damaged", ...problem(`${what}: PV ${name} has it, and ${damage.message}`, damage.fix) };
  // Old provisioners recorded the size that was asked for, and the back end rounded it up.
  const hasDrifted = bytes < details.bytes || bytes - details.bytes >= GIB;
  if (hasDrifted && bytes > 0 && !details.expansion) {
    const fix =
      bytes > details.bytes
        ? `Raise the claim's request to ${formatQuantity(bytes)}; Stowage then records the size without growing it again.`
        : "Grow the volume at the back end, or correct the PV's capacity.";
    return { code: "size-drift", ...problem(`${what}: PV ${name} says ${formatQuantity(details.bytes)}`, fix) };
  }
  if (details.phase === "Released" && details.policy === "Retain") {
    const fix = `Clear the PV's claimRef to use it again${details.isStatic ? "" : ", or set its policy to Delete to destroy it"}.`;
    return {
      code: "retained",
      ...note(`${what}: PV ${name} retains it for deleted claim ${claimKeyOf(details)}`, fix),
    };
  }
  return { code: "ours", ...ok(`${what}: PV ${name}, ${details.phase}${details.isStatic ? `; ${STATIC_PV}` : ""}`) };
}
