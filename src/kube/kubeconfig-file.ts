// Reads kubeconfig files as kubectl does. The client's own reader drops some fields, and refuses unfinished entries.
import { readFileSync, statSync } from "node:fs";
import { delimiter, dirname, resolve } from "node:path";
import { parseDocument } from "yaml";
import * as z from "zod/mini";
import { invalid, messageOf } from "../base/failure.ts";
import { parseBoolean } from "../base/text.ts";

export const SET_KUBECONFIG = "Set KUBECONFIG to a kubeconfig file with a current context, or run Stowage in a pod.";

const Text = z.pipe(z.union([z.string(), z.number(), z.boolean()]), z.transform(String));
const text = z.optional(Text);
const flag = z.optional(z.pipe(z.pipe(Text, z.transform(parseBoolean)), z.boolean()));
const texts = z.optional(z.array(Text));

const Exec = z.object({
  command: Text,
  args: texts,
  env: z.optional(z.array(z.object({ name: Text, value: text }))),
  apiVersion: text,
  installHint: text,
  provideClusterInfo: flag,
  interactiveMode: text,
});

export const User = z.looseObject({
  "client-certificate": text,
  "client-certificate-data": text,
  "client-key": text,
  "client-key-data": text,
  token: text,
  tokenFile: text,
  /** The Node client's spelling of `tokenFile`. */
  "token-file": text,
  username: text,
  password: text,
  "auth-provider": z.optional(z.looseObject({ name: text })),
  exec: z.optional(Exec),
  as: text,
  "as-uid": text,
  "as-groups": texts,
  "as-user-extra": z.optional(z.record(z.string(), z.array(Text))),
  extensions: z.optional(z.unknown()),
});

const Cluster = z.object({
  server: text,
  "tls-server-name": text,
  "insecure-skip-tls-verify": flag,
  "certificate-authority": text,
  "certificate-authority-data": text,
  "proxy-url": text,
  extensions: z.optional(z.array(z.object({ name: text, extension: z.optional(z.unknown()) }))),
});

const Context = z.object({ cluster: text, user: text, namespace: text });

const entries = z.optional(z.array(z.looseObject({ name: text })));
const File = z.object({ "current-context": text, clusters: entries, users: entries, contexts: entries });

const KINDS = { cluster: Cluster, user: User, context: Context };
type Kind = keyof typeof KINDS;

export type ExecSettings = z.infer<typeof Exec>;

export interface Entry<K extends Kind> {
  /** Such as `user "admin" of KUBECONFIG file /a/b`. */
  place: string;
  /** What its relative paths start from. */
  folder: string;
  fields: z.infer<(typeof KINDS)[K]>;
}

/** Missing and empty files are passed over, the first to define a name wins, and only entries in use are checked. */
export class KubeconfigFiles {
  readonly #files: (z.infer<typeof File> & { path: string })[];

  constructor(list: string) {
    const paths = list.split(delimiter).filter(hasContent);
    if (paths.length === 0) {
      throw invalid(`KUBECONFIG names only files that are missing or empty (${list})`, SET_KUBECONFIG);
    }
    this.#files = paths.map((path) => ({ path, ...checked(File, readYaml(path), `KUBECONFIG file ${path}`) }));
  }

  get currentContext(): string | undefined {
    return this.#files.map((file) => file["current-context"]).find(Boolean);
  }

  require<K extends Kind>(kind: K, name: string): Entry<K> {
    const all = this.#files.flatMap(
      ({ path, ...file }) => file[`${kind as Kind}s`]?.map((one) => ({ path, one })) ?? [],
    );
    const found = all.find(({ one }) => one.name === name);
    if (!found) {
      const known = all.map(({ one }) => one.name).join(", ");
      throw invalid(`KUBECONFIG has no ${kind} "${name}"`, known ? `Use one of its own: ${known}.` : "Add it.");
    }
    const place = `${kind} "${name}" of KUBECONFIG file ${found.path}`;
    const fields = checked<unknown>(KINDS[kind], found.one[kind], place) as Entry<K>["fields"];
    return { place, folder: resolve(dirname(found.path)), fields };
  }
}

function hasContent(file: string): boolean {
  const stats = statSync(file, { throwIfNoEntry: false });
  return stats !== undefined && (stats.size > 0 || stats.isFIFO());
}

function readYaml(path: string): unknown {
  try {
    const document = parseDocument(readFileSync(path, "utf8"), { merge: true, uniqueKeys: false });
    // The parser's own words quote the file, and so its tokens.
    const [error] = document.errors;
    if (error) throw new Error(`line ${error.linePos?.[0].line} is not valid YAML`);
    // kubectl writes an unset field as null.
    return document.toJS({ reviver: (_, value) => value ?? undefined });
  } catch (error) {
    throw invalid(`KUBECONFIG file ${path} cannot be read: ${messageOf(error)}`, SET_KUBECONFIG);
  }
}

function checked<T>(schema: z.ZodMiniType<T>, value: unknown, place: string): T {
  const parsed = z.safeParse(schema, value ?? {});
  if (parsed.success) return parsed.data;
  const field = parsed.error.issues[0]?.path.join(".");
  throw invalid(
    field ? `field ${field} of ${place} is missing or of the wrong type` : `${place} is not a map of fields`,
    'Correct it; "kubectl config view" shows whether kubectl can read it.',
  );
}
