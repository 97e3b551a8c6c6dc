import type { Resource, Target } from "./resources.ts";

/** An object as the API server sends it. The server has validated it; the client's types describe the rest. */
export type Wire<T = unknown> = T & {
  metadata: {
    name: string;
    namespace?: string;
    uid: string;
    resourceVersion: string;
    creationTimestamp: unknown;
    deletionTimestamp?: unknown;
    annotations?: Record<string, string>;
    labels?: Record<string, string>;
    finalizers?: string[];
  };
};

/** What every cached object keeps. */
export interface Stored {
  /** `namespace/name`, or the name alone at cluster scope. */
  key: string;
  name: string;
  namespace?: string;
  uid: string;
  resourceVersion: string;
}

export function keyOf({ namespace, name }: { namespace?: string; name: string }): string {
  return namespace ? `${namespace}/${name}` : name;
}

export function identityOf({ metadata }: Wire): Stored {
  const { name, namespace, uid, resourceVersion } = metadata;
  return { key: keyOf(metadata), name, namespace, uid, resourceVersion };
}

export function targetOf(resource: Resource, { namespace, name }: { namespace?: string; name: string }): Target {
  return { resource, namespace, name };
}

/** Epoch milliseconds. The client's types call a timestamp a Date, but on the wire it is text. */
export function timeOf(timestamp: unknown): number {
  return Date.parse(String(timestamp));
}

/** The versions of one resource type are decimal integers that only grow (KEP-5504). */
export function isNewer(version: string, than: string): boolean {
  return version.length === than.length ? version > than : version.length > than.length;
}

export interface Edit {
  /** `null` removes one. */
  annotations?: Record<string, string | null>;
  labels?: Readonly<Record<string, string | null>>;
  /** For a custom resource, the whole list, which is safe only in a conditional edit. Other objects gain these. */
  finalizers?: readonly string[];
  addFinalizer?: string;
  removeFinalizers?: readonly string[];
  spec?: object;
  status?: object;
  /** Apply it even if the object has changed since it was read. A successor of the same name is still spared. */
  unconditional?: boolean;
}

/** A strategic merge patch, which leaves other owners' finalizers and unknown fields alone. */
export function patchFor(object: Stored, edit: Edit): object {
  return {
    metadata: {
      uid: object.uid,
      resourceVersion: edit.unconditional ? undefined : object.resourceVersion,
      annotations: edit.annotations,
      labels: edit.labels,
      finalizers: edit.addFinalizer ? [edit.addFinalizer] : edit.finalizers,
      "$deleteFromPrimitiveList/finalizers": edit.removeFinalizers,
    },
    spec: edit.spec,
    status: edit.status,
  };
}
