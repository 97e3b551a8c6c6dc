import type { Backend, Volume } from "../backends/backend.ts";
import { Failure } from "../base/failure.ts";
import { formatQuantity } from "../base/quantity.ts";
import { tolerate } from "../kube/errors.ts";
import { CLAIMS } from "../kube/resources.ts";
import { volumeNameFor, type Claim } from "../records/claim.ts";
import { buildVolume, type VolumeTerms } from "../records/new-volume.ts";
import { ensureChapSecret } from "./chap-secrets.ts";
import type { Cluster } from "./cluster.ts";
import type { Context } from "./controller.ts";
import { removeIfDuplicate } from "./duplicates.ts";
import { about } from "./reporter.ts";
import type { Site } from "./trust.ts";

const SHARED_DISK =
  "With ReadOnlyMany, Kubernetes lets several nodes mount it, even for writing: set persistentVolumeClaim.readOnly in each pod";

export interface Found {
  site: Site;
  backend: Backend;
  /** More than one only if the claim's intent was tampered with. */
  volumes: readonly Volume[];
}

/** Gives the claim's volume its PV. Creating the PV is the commit point; any other volume is then a duplicate. */
export async function publish(context: Context, started: Claim, found: Found): Promise<void> {
  const { cluster, report, fenced } = context;
  const [volume, ...extras] = found.volumes;
  const latest = cluster.claims.get(started.key);
  const claim = latest?.uid === started.uid ? latest : { ...started, deleting: true };
  const name = volumeNameFor(claim);
  if (!volume || (claim.volumeName === name && !cluster.volumes.get(name))) return;

  const terms = termsFor(cluster, { ...claim, request: started.request }, found.site);
  await ensureChapSecret(context, volume);
  const created = await report.step("publish", `create PV ${name} for volume ${volume.id}`, () =>
    cluster.volumes.create(buildVolume(cluster.names, cluster.namespace, volume, terms), fenced).catch(tolerate(409)),
  );
  if (created && !claim.deleting && !claim.volumeName) {
    const message = `Provisioned ${name}: ${formatQuantity(volume.bytes)}, ${found.site.backend} volume ${volume.id}`;
    const isSharedDisk = volume.access.kind === "iscsi" && terms.accessModes.includes("ReadOnlyMany");
    report.tell(about(CLAIMS, claim), "ProvisioningSucceeded", isSharedDisk ? `${message}. ${SHARED_DISK}` : message, {
      routine: true,
    });
  }
  for (const rival of created ? extras : found.volumes) await removeIfDuplicate(context, name, found.backend, rival);
}

function termsFor(cluster: Cluster, claim: Claim, site: Site): VolumeTerms {
  const name = volumeNameFor(claim);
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
  const profile = storageClass?.profile instanceof Failure ? undefined : storageClass?.profile;
  return {
    ...site,
    name,
    claim: { namespace: claim.namespace, name: claim.name, uid: claim.uid },
    className: claim.className,
    accessModes: claim.request?.accessModes ?? [],
    volumeMode: claim.request?.volumeMode ?? "Filesystem",
    policy: storageClass && !unwanted ? storageClass.policy : "Delete",
    fsType: profile?.driver.name === site.backend ? profile.fsType : cluster.driverNamed(site.backend)?.defaultFsType,
    mountOptions: storageClass?.mountOptions,
    topologies: storageClass?.topologies,
  };
}
