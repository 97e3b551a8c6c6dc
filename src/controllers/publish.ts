import type { Backend, Volume } from "../backends/backend.ts";
import { Failure } from "../base/failure.ts";
import { formatQuantity } from "../base/quantity.ts";
import { tolerate } from "../kube/errors.ts";
import { CLAIMS, SECRETS } from "../kube/resources.ts";
import { removeVolume } from "../lifecycle/remove.ts";
import { volumeNameFor, type Claim } from "../records/claim.ts";
import { buildVolume, type VolumeTerms } from "../records/new-volume.ts";
import { buildChapSecret, chapSecretName } from "../records/secret.ts";
import { iscsiTarget, type AnyVolume } from "../records/volume.ts";
import type { Cluster } from "./cluster.ts";
import type { Context } from "./controller.ts";
import { about } from "./reporter.ts";
import type { Site } from "./trust.ts";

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
    report.tell(about(CLAIMS, claim), "ProvisioningSucceeded", message, { routine: true });
  }
  for (const rival of created ? extras : found.volumes) await removeIfDuplicate(context, name, found.backend, rival);
}

export async function ensureChapSecret({ cluster, report, fenced }: Context, { id, access }: Volume): Promise<void> {
  if (access.kind !== "iscsi" || !access.chap) return;
  const secret = buildChapSecret(cluster.names, cluster.namespace, id, access.chap);
  await report.step("chap", `write the CHAP Secret of volume ${id}`, () =>
    cluster.secrets.create(secret, fenced).catch(tolerate(409)),
  );
}

export async function deleteChapSecret({ client, cluster, fenced }: Context, volumeId: string): Promise<void> {
  await client.delete({ resource: SECRETS, namespace: cluster.namespace, name: chapSecretName(volumeId) }, {}, fenced);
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

async function removeIfDuplicate(context: Context, pvName: string, backend: Backend, volume: Volume): Promise<void> {
  const { cluster, report, fenced, shift } = context;
  const isDuplicate = async (): Promise<boolean> => {
    const winner = await cluster.volumes.fetch({ name: pvName }, fenced);
    if (!winner) return false;
    await cluster.volumes.caughtUpWith(winner, shift.signal);
    return cluster.volumesWithId(volume.id).length === 0 && anonymousUsers(cluster, volume).length === 0;
  };
  await report.step("delete", `remove duplicate volume ${volume.id}`, async () => {
    if (!(await isDuplicate())) return;
    await deleteChapSecret(context, volume.id);
    const prove = async (): Promise<void> => {
      if (await isDuplicate()) return shift.assertHeld();
      throw new Failure("InUse", "a PV has come to refer to it", { fix: "None is needed; it is kept." });
    };
    await removeVolume(backend, volume, { signal: shift.signal, prove });
  });
}

export function anonymousUsers(cluster: Cluster, { name, access }: Volume): readonly AnyVolume[] {
  return cluster.anonymousVolumesAt(access.kind === "iscsi" ? iscsiTarget(access) : name);
}
