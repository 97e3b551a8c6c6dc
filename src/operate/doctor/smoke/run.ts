// What the steps of one smoke test share.
import { problem, type Verdict } from "../../../cluster/findings.ts";
import type { ClusterView } from "../../../cluster/view.ts";
import type { Target } from "../../../kube/resources.ts";
import type { StorageClass } from "../../../records/storage-class.ts";
import { poll } from "../../poll.ts";

export interface Smoke {
  storageClass: StorageClass;
  /** It also grows, snapshots, clones, restores and moves the volume. */
  isFull: boolean;
  timeoutMs: number;
  /** For the pods, in place of Stowage's own. */
  image?: string;
  /** Takes over Ctrl-C, which then ends only the waits, so that what the test has made is still removed. */
  trapInterrupt(): AbortSignal;
}

export interface Run extends Smoke {
  view: ClusterView;
  /** The name of the first claim. The names of all other objects start with it. */
  name: string;
  interrupt: AbortSignal;
  /** What removes the objects made so far, oldest first. Each resolves with a problem if its object has not gone. */
  cleanUps: (() => Promise<Verdict | undefined>)[];
}

export const ALLOW_LONGER = "Fix the problems that the other checks found, or allow longer with --timeout.";

/** Deletes an object and waits until it has gone. An interrupt does not end this wait. */
export async function deleteAndWait({ view, timeoutMs }: Run, target: Target): Promise<Verdict | undefined> {
  const what = `${target.resource.kind} ${target.name}`;
  view.caller.progress(`Removing ${what}`);
  await view.client.delete(target);
  if (await poll({ timeoutMs }, async () => !(await view.client.get(target)))) return undefined;
  const scope = target.namespace ? `-n ${target.namespace} ` : "";
  return problem(
    `${what} is not gone yet`,
    `See why: kubectl ${scope}describe ${target.resource.plural} ${target.name}`,
  );
}
