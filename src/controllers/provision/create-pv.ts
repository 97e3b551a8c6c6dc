import { withoutChap } from "../../access/chap.ts";
import { describeLeftOut, withFsType } from "../../access/mount-options.ts";
import { methodOf } from "../../access/table.ts";
import type { Affinity, Volume } from "../../backends/backend.ts";
import { Failure, invalid } from "../../base/failure.ts";
import { formatQuantity } from "../../base/quantity.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { addressOf, type BackendRef } from "../../cluster/endpoints.ts";
import { missingPlugin } from "../../cluster/node-plugins.ts";
import { tolerate } from "../../kube/errors.ts";
import { CLAIMS } from "../../kube/resources.ts";
import { isUnwanted, pvNameFor, type Claim } from "../../records/claim.ts";
import { buildPV, type PVTerms } from "../../records/new-pv.ts";
import { AS_CREATED, CREATOR, provenanceAnnotations } from "../../records/provenance.ts";
import type { StorageClass } from "../../records/storage-class.ts";
import type { Context } from "../controller.ts";
import { about } from "../events.ts";
import { ensureChapSecret } from "../volume/chap-secrets.ts";
import { decideReserved } from "./decide.ts";
import { sourceFsType } from "./source-file-system.ts";

/**
 * Gives the claim's volume its PV, which is the commit point, and resolves with whether it did. `begunWith` is the
 * class under which the volume was made, if that is known.
 */
export async function createPV(
  context: Context,
  started: Claim,
  backendRef: BackendRef,
  volume: Volume,
  { begunWith, isJustMade, affinity }: { begunWith?: StorageClass; isJustMade: boolean; affinity?: Affinity },
): Promise<boolean> {
  const { cluster, report, leaderGuard, ownerTag } = context;
  const latest = cluster.claims.get(started.key);
  const claim = {
    ...(latest?.uid === started.uid ? latest : { ...started, deleting: true }),
    request: started.request,
  };
  const name = pvNameFor(claim);
  if (claim.volumeName === name && !cluster.pvs.get(name)) return false;
  // A PV that has been reserved for the claim meanwhile may hold its data, so the new, empty volume must not win.
  const reserved = isUnwanted(claim) ? undefined : decideReserved(cluster, claim);
  if (reserved?.do === "refuse") throw reserved.failure;
  if (reserved) return false;

  const provenance = { boundUid: AS_CREATED, ownerTag, address: addressOf(cluster, backendRef.endpoint) };
  const { isHotPlugged, needsNodePlugin } = methodOf(volume.access);
  const isEmptyDisk = isJustMade && !claim.request?.dataSource && isHotPlugged;
  const ofClass = termsFor(cluster, claim, backendRef, begunWith);
  const isCopiedFileSystem = claim.request?.dataSource && ofClass.volumeMode !== "Block";
  const copied = isCopiedFileSystem ? withFsType(ofClass, sourceFsType(cluster, claim)) : undefined;
  const terms = { ...ofClass, ...copied, provenance, isEmptyDisk, affinity };
  // Nothing will mount an unwanted volume, so a refused Secret need not keep its claim from going.
  const mounted = isUnwanted(claim) ? { ...volume, access: withoutChap(volume.access) } : volume;
  await ensureChapSecret(context, mounted);
  const wanted = buildPV(cluster.names, cluster.namespace, mounted, terms);
  const created = await report.step("publish", `create PV ${name} for volume ${volume.id}`, () =>
    cluster.pvs.create(wanted, { ...leaderGuard, fieldManager: CREATOR }).catch(tolerate(409)),
  );
  if (!created || claim.deleting || claim.volumeName) return created !== undefined;
  const message = `Provisioned ${name}: ${formatQuantity(volume.bytes)}, ${backendRef.backend} volume ${volume.id}`;
  const caveat = copied?.leftOut.length ? `; ${describeLeftOut(copied.leftOut)} (${copied.fsType})` : "";
  report.tell(about(CLAIMS, claim), "ProvisioningSucceeded", message + caveat, { routine: true });
  const unmountable = needsNodePlugin && missingPlugin(cluster);
  if (unmountable) report.fail([about(CLAIMS, claim)], "NodePluginMissing", unmountable);
  return true;
}

/**
 * A slow admission webhook makes a new PV look like a copy. Call this while the claim still has its intent, which
 * proves that the PV is the one that was made for it.
 */
export async function confirmOriginal({ cluster, leaderGuard }: Context, claim: Claim): Promise<void> {
  const pv = cluster.pvs.get(pvNameFor(claim));
  if (!claim.intent || pv?.details?.provenance.boundUid !== AS_CREATED) return;
  const annotations = provenanceAnnotations({ boundUid: pv.uid });
  await cluster.pvs.edit(pv, { annotations, unconditional: true }, leaderGuard);
}

function termsFor(cluster: Cluster, claim: Claim, backendRef: BackendRef, begunWith?: StorageClass): PVTerms {
  // A volume that nobody wants gets a PV with policy Delete, so that it is deleted with the usual checks.
  const unwanted = isUnwanted(claim);
  const present = cluster.ownClassOf(claim);
  if (!present && !unwanted) {
    throw invalid(
      `the volume is ready, but StorageClass ${claim.className} is gone or names another provisioner`,
      "Recreate the class to bind the claim, or delete the claim to remove the volume.",
    );
  }
  const storageClass = begunWith ?? present;
  const config = storageClass?.config instanceof Failure ? undefined : storageClass?.config;
  const backendType = cluster.backendTypeNamed(backendRef.backend);
  return {
    ...backendRef,
    name: pvNameFor(claim),
    claim: { namespace: claim.namespace, name: claim.name, uid: claim.uid },
    className: claim.className,
    attributesClass: unwanted ? undefined : claim.attributes?.wanted,
    accessModes: claim.request?.accessModes ?? [],
    volumeMode: claim.request?.volumeMode ?? "Filesystem",
    policy: storageClass && !unwanted ? storageClass.policy : "Delete",
    fsType: config?.backendType === backendType ? config?.fsType : backendType?.defaultFsType,
    mountOptions: storageClass?.mountOptions,
    topologies: storageClass?.topologies,
    sidecarParameters: cluster.replacedDriver ? storageClass?.parameters : undefined,
  };
}
