// The claims that a command line means. A claim that is being switched is gone for a moment, and its move counts too.
import { invalid } from "../../base/failure.ts";
import { listAll, type ClusterView } from "../../cluster/view.ts";
import { hasStatus } from "../../kube/errors.ts";
import { keyOf } from "../../kube/objects.ts";
import { CLAIMS } from "../../kube/resources.ts";
import { KEYS } from "../../records/keys.ts";
import { classNameOf } from "../../records/storage-class.ts";
import { unknownName } from "../unknown-name.ts";
import type { RawClaim } from "./run.ts";

/** Claims by their keys, or else all that the other fields match. */
export interface Selection {
  keys: readonly string[];
  namespace?: string;
  selector?: string;
  from?: string;
}

export async function selectClaims(
  view: ClusterView,
  { keys, namespace, selector, from }: Selection,
): Promise<string[]> {
  for (const key of keys) {
    if (!view.claims.get(key) && !view.movesOf(key)[0]) throw unknownName("claim", key, view.claims.values());
  }
  if (keys.length > 0) return [...new Set(keys)];

  const labelSelector = [`!${KEYS.move}`, ...(selector ? [selector] : [])].join();
  const listed = await listAll<RawClaim>(view.client, { resource: CLAIMS, namespace }, { labelSelector }).catch(
    (error: unknown) => {
      throw hasStatus(error, 400)
        ? invalid(error.message, "Write the selector as for kubectl, such as app=shop.")
        : error;
    },
  );
  const matching = new Set(listed.map(({ metadata }) => keyOf(metadata)));
  const claims = listed.filter((claim) => !from || classNameOf(claim) === from).map(({ metadata }) => metadata);
  const moves = [...view.pvs.values()]
    .flatMap(({ move }) => move ?? [])
    .filter(
      (move) =>
        (namespace ?? move.claim.namespace) === move.claim.namespace &&
        (from ?? move.from.className) === move.from.className,
    )
    .filter((move) => !selector || move.selector === selector || matching.has(keyOf(move.claim)));
  return [...new Set([...claims, ...moves.map(({ claim }) => claim)].map(keyOf))].toSorted();
}
