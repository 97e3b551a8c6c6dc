// A kubeconfig's `exec`: a program that prints credentials. The client's own runner gives it no terminal, no
// KUBERNETES_EXEC_INFO and no time limit.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { isatty } from "node:tty";
import * as z from "zod/mini";
import { abortable } from "../base/async.ts";
import { Failure, messageOf } from "../base/failure.ts";
import { parseJson } from "../base/json.ts";
import { excerpt } from "../base/text.ts";
import type { ExecSettings } from "./kubeconfig-file.ts";

/** For a plugin that nobody can answer. It is long enough for a sign-on in a browser. */
const UNATTENDED_SECONDS = 120;

const optional = z.nullish(z.string());
const Reply = z.object({
  status: z.object({
    token: optional,
    clientCertificateData: optional,
    clientKeyData: optional,
    expirationTimestamp: optional,
  }),
});
type Credential = z.infer<typeof Reply>["status"];

export class CredentialPlugin {
  readonly #settings: ExecSettings;
  readonly #cluster: object;
  readonly #place: string;
  #running?: Promise<Credential>;
  #last?: Credential;

  /** `cluster` is what `provideClusterInfo` hands over. */
  constructor(settings: ExecSettings, cluster: object, place: string) {
    this.#settings = settings;
    this.#cluster = cluster;
    this.#place = place;
  }

  /** A credential with no expiry lasts until it is refused. */
  async credential(): Promise<Credential> {
    if (Date.parse(this.#last?.expirationTimestamp ?? "") <= Date.now()) this.forget();
    return (this.#last ??= await (this.#running ??= this.#run().finally(() => (this.#running = undefined))));
  }

  forget(): void {
    this.#last = undefined;
  }

  async #run(): Promise<Credential> {
    const { command, args = [], interactiveMode, installHint } = this.#settings;
    const interactive = interactiveMode !== "Never" && isatty(0);
    if (interactiveMode === "Always" && !interactive) {
      throw this.#failure("has interactiveMode Always, and there is no terminal", "Run Stowage from a terminal.");
    }
    // Its prompts go to our own standard error, as with kubectl.
    const child = spawn(command, args, {
      env: this.#environment(interactive),
      stdio: [interactive ? "inherit" : "ignore", "pipe", "inherit"],
    });
    const ended = Promise.all([text(child.stdout), once(child, "exit")]);
    const limit = interactive ? undefined : AbortSignal.timeout(UNATTENDED_SECONDS * 1000);
    const [output, [code, signal]] = await (limit ? abortable(ended, limit) : ended).catch((error: unknown) => {
      if (!limit?.aborted) throw this.#failure(`cannot be run: ${messageOf(error)}`, excerpt(installHint ?? ""));
      child.kill("SIGKILL");
      throw this.#failure(`did not end in ${UNATTENDED_SECONDS} s`);
    });
    if (code !== 0) throw this.#failure(`ended with ${code ?? signal}; its own words are on standard error`);
    const credential = parseJson(Reply, output)?.status;
    if (credential?.token || credential?.clientCertificateData) return credential;
    throw this.#failure("printed no ExecCredential with a token or a certificate");
  }

  #environment(interactive: boolean): NodeJS.ProcessEnv {
    const { apiVersion, env = [], provideClusterInfo } = this.#settings;
    const spec = { interactive, cluster: provideClusterInfo ? this.#cluster : undefined };
    return {
      ...process.env,
      ...Object.fromEntries(env.map(({ name, value = "" }) => [name, value])),
      KUBERNETES_EXEC_INFO: JSON.stringify({ apiVersion, kind: "ExecCredential", spec }),
    };
  }

  #failure(what: string, fix = ""): Failure {
    return new Failure("Credentials", `exec command ${this.#settings.command} of ${this.#place} ${what}`, {
      fix: fix || 'Make "kubectl version" work with this kubeconfig, and try again.',
    });
  }
}
