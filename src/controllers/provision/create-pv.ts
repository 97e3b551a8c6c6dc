import type { Backend, Volume } from "../../backends/backend.ts";
import { Failure } from "../../base/failure.ts";
import { formatQuantity } from "../../base/quantity.ts";
import { tolerate } from "../../kube/errors.ts";
import { CLAIMS } from "../../kube/resources.ts";
import { pvNameFor, type Claim } from "../../records/claim.ts";
import { buildPV, type PVTerms } from "../../records/new-pv.ts";
import { ensureChapSecret } from "../volume/chap-secrets.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import type { Context } from "../controller.ts";
import { removeIfDuplicate } from "./late-creates.ts";
import { about } from "../events.ts";
import type { BackendRef } from "../../cluster/endpoints.ts";

const SHARED_DISK =
  "With ReadOnlyMany, Kubernetes lets several nodes mount it, even for writing: set persistentVolumeClaim.readOnly in each pod";

export interface Found {
  backendRef: BackendRef;
  backend: Backend;
  /** More than one only if the claim's intent was tampered with. */
  volumes: readonly Volume[];
}

/** Gives the claim's volume its PV. Creating the PV is the commit point; any other volume is then a duplicate. */
export async function publish(context: Context, started: Claim, found: Found): Promise<void> {
  const { cluster, report, leaderGuard } = context;
  const [volume, ...extras] = found.volumes;
  const latest = cluster.claims.get(started.key);
  const claim = latest?.uid === started.uid ? latest : { ...started, deleting: true };
  const name = pvNameFor(claim);
  if (!volume || (claim.volumeName === name && !cluster.pvs.get(name))) return;

  const terms = termsFor(cluster, { ...claim, request: started.request }, found.backendRef);
  await ensureChapSecret(context, volume);
  const created = await report.step("publish", `create PV ${name} for volume ${volume.id}`, () =>
    cluster.pvs.create(buildPV(cluster.names, cluster.namespace, volume, terms), leaderGuard).catch(tolerate(409)),
  );
  if (created && !claim.deleting && !claim.volumeName) {
    const message = `Provisioned ${name}: ${formatQuantity(volume.bytes)}, ${found.backendRef.backend} volume ${volume.id}`;
    const isSharedDisk = volume.access.kind === "iscsi" && terms.accessModes.includes("ReadOnlyMany");
    report.tell(about(CLAIMS, claim), "ProvisioningSucceeded", isSharedDisk ? `${message}. ${SHARED_DISK}` : message, {
      routine: true,
    });
  }
  for (const rival of created ? extras : found.volumes) await removeIfDuplicate(context, name, found.backend, rival);
}

function termsFor(cluster: Cluster, claim: Claim, backendRef: BackendRef): PVTerms {
  const name = pvNameFor(claim);
  // A volume that nobody wants gets a PV too, so that it leaves by the one guarded path.
  const unwanted = claim.volumeName !== name && (claim.deleting || claim.volumeName !== undefined);
  const storageClass = cluster.ownClassOf(claim);
  if (!storageClass && !unwanted) {
    throw new Failure(
      "InvalidInput",
      `the volume is ready, but StorageClass ${claim.className} is gone or names another provisioner`,
      {
        fix: "Recreate the class to bind the claim, or delete the claim to remove the volume.",
      },
    );
  }
  const config = storageClass?.config instanceof Failure ? undefined : storageClass?.config;
  return {
    ...backendRef,
    name,
    claim: { namespace: claim.namespace, name: claim.name, uid: claim.uid },
    className: claim.className,
    accessModes: claim.request?.accessModes ?? [],
    volumeMode: claim.request?.volumeMode ?? "Filesystem",
    policy: storageClass && !unwanted ? storageClass.policy : "Delete",
    fsType:
      config?.backendType.name === backendRef.backend
        ? config.fsType
        : cluster.backendTypeNamed(backendRef.backend)?.defaultFsType,
    mountOptions: storageClass?.mountOptions,
    topologies: storageClass?.topologies,
  };
}
