// ReadOnlyMany on an iSCSI PV. That mode lets Kubernetes attach the volume to several nodes, but kubelet mounts it
// read-only only for pods that ask. It ignores the PV's `iscsi.readOnly`, so mount options are all that a PV can enforce.
import { invalid } from "../base/failure.ts";
import type { MountTerms, UnsafeSharing } from "./access.ts";
import { READER } from "./modes.ts";
import { splitOptions } from "./mount-options.ts";

/** Whether the PV is a file system that is meant only for readers. */
function isForReaders({ accessModes, volumeMode }: MountTerms): boolean {
  return volumeMode !== "Block" && accessModes.includes(READER) && accessModes.every((mode) => mode === READER);
}

/** The mount options that the PV lacks. A read-only mount still replays the journal, unless `norecovery` forbids it. */
function missingOptions({ fsType, mountOptions = [] }: MountTerms): string[] {
  const present = mountOptions.flatMap(splitOptions);
  const needed = fsType === "ext2" ? ["ro"] : ["ro", "norecovery"];
  return needed.filter((option) => !present.includes(option));
}

/** Whether no node writes to the volume. Kubelet sorts the options, so `rw` wins over `ro` wherever it stands. */
function mountsReadOnly(terms: MountTerms): boolean {
  const { volumeMode, mountOptions = [] } = terms;
  const isOverruled = mountOptions.flatMap(splitOptions).includes("rw");
  return volumeMode !== "Block" && !isOverruled && missingOptions(terms).length === 0;
}

/** The mount options that a PV with these terms must have. */
export function withReaderOptions(terms: MountTerms): string[] | undefined {
  if (!isForReaders(terms) || mountsReadOnly(terms)) return terms.mountOptions?.slice();
  const kept = (terms.mountOptions ?? []).flatMap(splitOptions).filter((option) => option !== "rw");
  return [...kept, ...missingOptions(terms)];
}

export function checkSharing(pvName: string, terms: MountTerms): UnsafeSharing | undefined {
  if (!terms.accessModes.includes(READER) || mountsReadOnly(terms)) return undefined;
  const forReaders = `If no pod has to write, set the PV's accessModes to ${READER} alone, and recreate its pods.`;
  const forWriter = `To keep it on one node at a time: kubectl patch pv ${pvName} -p '{"spec":{"accessModes":["ReadWriteOnce"]}}'`;
  const failure = invalid(
    `PV ${pvName} has access mode ${READER}, so several nodes can use it at once, but nothing keeps a pod from writing and corrupting it`,
    terms.volumeMode === "Block" ? forWriter : `${forReaders} ${forWriter}`,
  );
  return { failure, mountOptions: isForReaders(terms) ? withReaderOptions(terms) : undefined };
}
