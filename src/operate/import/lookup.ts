// Finds the volume that an operator means, by its id or its name.
import type { Backend, Volume } from "../../backends/backend.ts";
import { Failure } from "../../base/failure.ts";
import { excerpt, isObjectName, nearest } from "../../base/text.ts";
import type { BackendRef } from "../../cluster/endpoints.ts";
import type { ClusterView } from "../../cluster/view.ts";

export async function findVolume(
  view: ClusterView,
  backendRef: BackendRef,
  { volumes }: Backend,
  typed: string,
): Promise<Volume> {
  const where = view.describe(backendRef);
  view.caller.progress(`Reading ${where}`);
  const id = view.requireBackendType(backendRef.backend).parseId(typed);
  const byId = id === undefined ? undefined : await volumes.get(id, view.call);
  // A file's path leads to a disk too, but the disk's own id still does after a move.
  if (byId && isObjectName(byId.id)) return byId;

  const { items, unreadable } = await volumes.list(view.call);
  const exact = items.filter(({ name, aliases = [] }) => name === typed || aliases.includes(id ?? typed));
  const matches = exact.length > 0 ? exact : items.filter(({ name }) => name.toLowerCase() === typed.toLowerCase());
  if (matches.length > 1) {
    throw new Failure("Conflict", `${matches.length} volumes are named "${excerpt(typed, 80)}"`, {
      fix: `Import one by its id: ${matches.map((one) => one.id).join(", ")}`,
    });
  }
  if (matches[0]) return matches[0];
  if (byId) {
    throw new Failure("Refused", `${excerpt(byId.id)} is a plain file, whose size the back end does not tell`, {
      fix: "Make it a first-class disk, as with govc disk.register, and import that.",
    });
  }

  const names = items.map(({ name }) => name);
  const meant = nearest(typed, names);
  const unseen = unreadable.length > 0 ? `, though ${unreadable.length} of its volumes could not be read` : "";
  throw new Failure("NotFound", `${where} has no volume with the id or name "${excerpt(typed, 80)}"${unseen}`, {
    fix: `${meant ? `The nearest name is ${excerpt(meant, 200)}. ` : ""}Check --class, and see stowage audit --all.`,
  });
}
