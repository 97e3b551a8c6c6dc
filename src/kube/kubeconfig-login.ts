// One user of a kubeconfig at one cluster, with the fields that the client does not apply.
import { readFileSync } from "node:fs";
import type { OutgoingHttpHeaders } from "node:http";
import type { RequestOptions } from "node:https";
import { resolve } from "node:path";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import { Failure, invalid, messageOf } from "../base/failure.ts";
import { CredentialPlugin } from "./credential-plugin.ts";
import { User, type Entry } from "./kubeconfig-file.ts";

export class KubeconfigLogin extends KubeConfig {
  readonly #user: Entry<"user">;
  readonly #cluster: Entry<"cluster">;
  readonly #namespace?: string;
  readonly #plugin?: CredentialPlugin;

  /** The cluster's `server` is a URL. */
  constructor(cluster: Entry<"cluster">, user: Entry<"user">, namespace: string | undefined) {
    super();
    this.#cluster = cluster;
    this.#user = user;
    this.#namespace = namespace;
    this.#readFiles();
    const { token, username, certData } = this.getCurrentUser() ?? {};
    const { exec, "auth-provider": provider } = user.fields;
    // As with kubectl, a credential in the file wins over a plugin.
    if (token || username || certData) return;
    if (exec) {
      const command = exec.command.includes("/") ? resolve(user.folder, exec.command) : exec.command;
      this.#plugin = new CredentialPlugin({ ...exec, command }, this.#clusterInfo(), user.place);
    } else if (!provider) refuseUnknownFields(user);
  }

  override async applyToHTTPSOptions(options: RequestOptions): Promise<void> {
    this.#readFiles();
    const headers = impersonationHeaders(this.#user);
    const credential = await this.#plugin?.credential();
    if (credential?.token) headers.Authorization = `Bearer ${credential.token}`;
    options.headers = headers;
    options.cert = credential?.clientCertificateData ?? undefined;
    options.key = credential?.clientKeyData ?? undefined;

    const provider = this.#user.fields["auth-provider"];
    await super.applyToHTTPSOptions(options).catch((error: unknown) => {
      if (!provider) throw error;
    });
    if (provider && !(options.agent && (headers.Authorization || options.cert || options.auth))) {
      throw new Failure("Credentials", `auth-provider ${provider.name} of ${this.#user.place} gives no valid token`, {
        fix: "Run a kubectl command to refresh it, and start Stowage again. Or replace it with an exec plugin.",
      });
    }
  }

  forgetCredentials(): void {
    this.#plugin?.forget();
  }

  /** Tokens and certificates are rotated in place, so this runs for each login. */
  #readFiles(): void {
    const [cluster, user] = [this.#cluster.fields, this.#user.fields];
    const server = cluster.server ?? "";
    const tokenFile = readField(this.#user, "tokenFile") ?? readField(this.#user, "token-file");
    this.loadFromOptions({
      currentContext: "current",
      contexts: [{ name: "current", cluster: "current", user: "current", namespace: this.#namespace }],
      clusters: [
        {
          name: "current",
          server,
          caData: readData(this.#cluster, "certificate-authority"),
          tlsServerName: cluster["tls-server-name"],
          proxyUrl: cluster["proxy-url"],
          // The client takes a plain-HTTP address, such as that of `kubectl proxy`, only with skipTLSVerify.
          skipTLSVerify: cluster["insecure-skip-tls-verify"] || /^http:/i.test(server),
        },
      ],
      users: [
        {
          name: "current",
          token: (tokenFile?.toString() ?? user.token)?.trim(),
          certData: readData(this.#user, "client-certificate"),
          keyData: readData(this.#user, "client-key"),
          username: user.username,
          password: user.password ?? "",
          authProvider: user["auth-provider"],
        },
      ],
    });
  }

  #clusterInfo(): object {
    const { extensions, "certificate-authority": _path, ...fields } = this.#cluster.fields;
    return {
      ...fields,
      "certificate-authority-data": this.getCurrentCluster()?.caData,
      config: extensions?.find(({ name }) => name === "client.authentication.k8s.io/exec")?.extension,
    };
  }
}

interface Fields {
  place: string;
  folder: string;
  fields: Readonly<Record<string, unknown>>;
}

function readField({ place, folder, fields }: Fields, field: string): Buffer | undefined {
  try {
    return fields[field] ? readFileSync(resolve(folder, String(fields[field]))) : undefined;
  } catch (error) {
    throw invalid(`${field} of ${place} cannot be read: ${messageOf(error)}`, "Correct that path.");
  }
}

/** In base64, from the field's `-data` twin or else from its file. */
function readData(entry: Fields, field: string): string | undefined {
  return String(entry.fields[`${field}-data`] ?? "") || readField(entry, field)?.toString("base64");
}

/** kubectl passes over a field that it does not know. Where that leaves no credential, RBAC would get the blame. */
function refuseUnknownFields({ place, fields }: Entry<"user">): void {
  const unknown = Object.keys(fields).filter((field) => !Object.hasOwn(User.shape, field));
  if (unknown.length === 0) return;
  throw invalid(
    `${place} has no credential, and the unsupported field ${unknown.join(", ")}`,
    "Give it token, tokenFile, client-certificate or exec.",
  );
}

function impersonationHeaders({ fields }: Entry<"user">): OutgoingHttpHeaders {
  const extras = Object.entries(fields["as-user-extra"] ?? {});
  const headers: [string, (string | undefined)[]][] = [
    ["User", [fields.as]],
    ["Uid", [fields["as-uid"]]],
    ["Group", fields["as-groups"] ?? []],
    ...extras.map(([key, values]): [string, string[]] => [`Extra-${encodeURIComponent(key)}`, values]),
  ];
  return Object.fromEntries(
    headers
      // Node writes a header as Latin-1, and the API server reads it as UTF-8.
      .map(
        ([name, values]) => [name, values.flatMap((one) => (one ? Buffer.from(one).toString("latin1") : []))] as const,
      )
      .flatMap(([name, values]) => (values.length > 0 ? [[`Impersonate-${name}`, values]] : [])),
  );
}
