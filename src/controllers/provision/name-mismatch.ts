import { CHAP_SECRET_TYPE } from "../../access/chap.ts";
import { isSpellingOf } from "../../backends/shared/parameters.ts";
import { Failure } from "../../base/failure.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { keyOf } from "../../kube/objects.ts";
import { CLAIMS } from "../../kube/resources.ts";
import type { Result } from "../../kube/work-queue.ts";
import type { Claim } from "../../records/claim.ts";
import type { StorageClass } from "../../records/storage-class.ts";
import type { Context, Controller, Worker } from "../controller.ts";
import { about } from "../events.ts";

/** A claim gets 15 s, and one more because its creation time is rounded down to a second. */
const PATIENCE_MS = 16_000;
const RECHECK_MS = 5_000;

/** Whether a class names another provisioner although its credentials are in our namespace. */
export function looksMeantForUs(cluster: Cluster, { provisioner, config, parameters }: StorageClass): boolean {
  if (provisioner === cluster.names.provisioner || provisioner.startsWith("kubernetes.io/")) return false;
  const statesOurNamespace = Object.entries(parameters).some(
    ([name, value]) =>
      isSpellingOf(name, ["secretNamespace", "restsecretnamespace"]) &&
      value.trim().toLowerCase() === cluster.namespace,
  );
  if (config instanceof Failure) return statesOurNamespace;
  // A class with no namespace uses that of whoever serves it, so it looks like ours only if its Secret exists here.
  const { secret } = config.endpoint;
  return (
    statesOurNamespace || (secret?.namespace === cluster.namespace && cluster.secrets.get(keyOf(secret)) !== undefined)
  );
}

export function nameMismatch({ names, namespace }: Cluster, { name, provisioner }: StorageClass): Failure {
  return new Failure(
    "InvalidInput",
    `StorageClass ${name} names provisioner "${provisioner}", which no running Stowage serves. Its credentials are in namespace ${namespace}, where Stowage runs as "${names.provisioner}"`,
    {
      fix: `Recreate the class with provisioner ${names.provisioner}, or run Stowage with PROVISIONER_NAME=${provisioner}`,
    },
  );
}

/** Warns once on a claim that waits for a provisioner name that nobody serves. It changes nothing else. */
export class NameMismatchController implements Controller<Claim> {
  readonly cache: Cluster["claims"];
  readonly #context: Context;

  constructor(context: Context) {
    this.#context = context;
    this.cache = context.cluster.claims;
  }

  needsWork(claim: Claim): boolean {
    return this.#suspectClass(claim) !== undefined;
  }

  watch({ reviewAll }: Worker): void {
    const { cluster, leader } = this.#context;
    cluster.classes.subscribe(leader.signal, reviewAll);
    cluster.secrets.subscribe(leader.signal, (_, after, before) => {
      if (!before && after?.type !== CHAP_SECRET_TYPE) reviewAll();
    });
  }

  async reconcile(claim: Claim): Promise<Result | void> {
    const { cluster, peers, report } = this.#context;
    const storageClass = this.#suspectClass(claim);
    if (!storageClass) return;
    const earlyMs = (claim.request?.createdAt ?? 0) + PATIENCE_MS - Date.now();
    if (earlyMs > 0) return { next: "recheck", afterMs: Math.min(earlyMs, PATIENCE_MS) };
    if (peers.serving(storageClass.provisioner).length > 0) return { next: "recheck", afterMs: RECHECK_MS };
    report.tell(about(CLAIMS, claim), "ProvisionerNameMismatch", nameMismatch(cluster, storageClass).explanation, {
      once: true,
    });
  }

  async recordFailure(claim: Claim, failure: Failure): Promise<void> {
    this.#context.report.fail([about(CLAIMS, claim)], "ProvisioningFailed", failure);
  }

  #suspectClass({ volumeName, deleting, className }: Claim): StorageClass | undefined {
    const { cluster } = this.#context;
    const storageClass = volumeName || deleting ? undefined : cluster.classes.get(className ?? "");
    return storageClass && looksMeantForUs(cluster, storageClass) ? storageClass : undefined;
  }
}
