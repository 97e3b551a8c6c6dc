// What the replaced driver could not serve, even after the hand-back.
import { ANY_FS_TYPE } from "../../access/modes.ts";
import { CSI_PREFIX } from "../../backends/shared/csi-keys.ts";
import { isSpellingOf } from "../../backends/shared/parameters.ts";
import { excerpt } from "../../base/text.ts";
import { note, problem, type Entry, type Verdict } from "../../cluster/findings.ts";
import type { ClusterView } from "../../cluster/view.ts";
import type { MigratingPV } from "../../records/migration.ts";
import type { SnapshotContent } from "../../records/snapshot.ts";
import type { StorageClass } from "../../records/storage-class.ts";
import { successorFor, successorOf, successorOfPV, type Terms } from "./successor.ts";

const GROUP = "What the driver could not serve";

export function unserved(view: ClusterView, volumes: readonly MigratingPV[], terms: Terms): Entry[] {
  const entry = (subject: string, verdict: Verdict | undefined): Entry[] =>
    verdict ? [{ group: GROUP, subject, code: "unserved", ...verdict }] : [];
  const ours = [...view.contents.values()].filter(({ driver }) => driver === view.names.csiDriver);
  const caveats = volumes.flatMap((pv) => (pv.details?.record && successorOfPV(view, pv, terms)?.caveat) ?? []);
  return [
    ...view.ownClasses.flatMap((one) => entry(`StorageClass ${one.name}`, judgeClass(one, terms))),
    ...volumes.flatMap((pv) => entry(`PV ${pv.name}`, judgeVolume(view, pv, terms))),
    ...ours.flatMap((content) => entry(`VolumeSnapshotContent ${content.name}`, judgeSnapshot(view, content, terms))),
    ...[...new Set(caveats)].flatMap((caveat) =>
      entry("New volumes", note(caveat, "Until then, do not move the pods that use those disks.")),
    ),
  ];
}

function judgeClass({ provisioner, isInTree, parameters, location }: StorageClass, terms: Terms): Verdict | undefined {
  const successor = successorOf(location?.backendType, terms);
  // Kubernetes itself translates the parameters of an in-tree class.
  if (!successor || isInTree) return undefined;
  const { driver } = successor;
  const unknown = Object.keys(parameters).filter(
    (name) => !isSpellingOf(name, successor.parameters) && !name.startsWith(CSI_PREFIX),
  );
  const changes = [
    ...(provisioner === driver ? [] : [`with provisioner ${driver}`]),
    ...(unknown.length > 0 ? [`without the parameters ${excerpt(unknown.join(", "))}`] : []),
  ];
  if (changes.length === 0) return undefined;
  return problem(
    `${driver} would not make the volumes that it asks for`,
    `Recreate it under the same name, ${changes.join(" and ")}.`,
  );
}

function judgeVolume(view: ClusterView, pv: MigratingPV, terms: Terms): Verdict | undefined {
  const successor = successorOfPV(view, pv, terms);
  const { csi, volumeMode } = pv.manifest.spec;
  if (!successor) {
    if (terms.uninstall) return undefined;
    const fix =
      pv.side === "new"
        ? `To get its old PV back: stowage migrate --rollback ${pv.name}`
        : "Copy its data elsewhere, or keep Stowage for it.";
    return (csi ? problem : note)(
      `no CSI driver serves this back end, so nothing would ${csi ? "mount, " : ""}grow or delete its volume`,
      fix,
    );
  }
  if (csi?.fsType === ANY_FS_TYPE) {
    const fix =
      "Find the type with findmnt on its node. Then stop its pods, and recreate the PV with that type and policy Retain.";
    return problem(`only Stowage mounts the file system type "${ANY_FS_TYPE}"`, fix);
  }
  const login = view.allowlist?.entries.get(pv.details?.record?.endpoint ?? "")?.user;
  if (login && successor.type.loginSelector && csi && !csi.controllerPublishSecretRef) {
    const fix = `If the driver has several logins, recreate the PV with a controllerPublishSecretRef to a Secret that says ${successor.type.loginSelector}: ${login}`;
    return note(`it does not tell the driver that its volume is in ${login}`, fix);
  }
  const [attachment] = view.attachmentsOfPV(pv.name);
  if (attachment && volumeMode === "Block") {
    const cause = `it is in use as a raw device on node ${attachment.nodeName}, which only Stowage's node plugin can undo`;
    return problem(cause, "Stop its pod before you remove the node plugin.");
  }
  return undefined;
}

function judgeSnapshot(view: ClusterView, { record }: SnapshotContent, terms: Terms): Verdict | undefined {
  const successor = successorFor(view, record?.backend, terms);
  if (!successor || successor.hasSnapshots) return undefined;
  return problem(
    `${successor.driver} has no snapshots`,
    "Restore it to a claim or delete it, while Stowage still runs.",
  );
}
