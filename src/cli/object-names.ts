// kubectl's way to name an object: KIND/NAME, with -n for its namespace.
import { isObjectName } from "../base/text.ts";
import { tolerate } from "../kube/errors.ts";
import { CLAIMS, named } from "../kube/resources.ts";
import { listAll } from "../cluster/view.ts";
import type { Question } from "../operate/explain/explain.ts";
import { claimKey, objectName } from "./tool-flags.ts";
import type { Toolbox } from "./toolbox.ts";

const KINDS: readonly (readonly [RegExp, Question["kind"]])[] = [
  [/^(pvc|persistentvolumeclaims?)$/, "claim"],
  [/^(po|pods?)$/, "pod"],
  [/^(pv|persistentvolumes?)$/, "pv"],
  [/^volumeattachments?(\.storage\.k8s\.io)?$/, "attachment"],
  [/^(vs|volumesnapshots?)(\.snapshot\.storage\.k8s\.io)?$/, "snapshot"],
];

export function kindNamed(typed: string): Question["kind"] | undefined {
  return KINDS.find(([pattern]) => pattern.test(objectName(typed)))?.[1];
}

/** `undefined` for any other text, and for NAMESPACE/CLAIM where a namespace happens to be called like a kind. */
export async function readKindAndName(toolbox: Toolbox, typed: string): Promise<Question | undefined> {
  const [prefix = "", name = "", ...more] = objectName(typed).split("/");
  const kind = kindNamed(prefix);
  if (!kind || !isObjectName(name) || more.length > 0) return undefined;
  const namesakes = listAll(toolbox.client, { resource: CLAIMS, namespace: prefix }, named(name));
  return (await namesakes.catch(tolerate(403)))?.length ? undefined : objectOf(toolbox, kind, name);
}

export function objectOf(toolbox: Toolbox, kind: Question["kind"], typed: string): Question {
  if (kind === "pv" || kind === "attachment") return { kind, key: objectName(typed) };
  return { kind, key: claimKey(typed, objectName(typed).includes("/") ? undefined : toolbox.takeNamespaceFlag()) };
}
