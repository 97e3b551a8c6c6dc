import { onlyFailure, type Failure } from "../../base/failure.ts";
import { GIB, MIB } from "../../base/quantity.ts";
import type { Call, Check, VolumeSpec } from "../backend.ts";
import { checkClock, checkConnected, failedCheck, failingAs, verdict } from "../shared/checks.ts";
import type { Settings } from "./class-parameters.ts";
import { namesOf } from "./datastores.ts";
import type { Inventory } from "./inventory.ts";
import { place } from "./placement.ts";
import { checkPrivileges, ON_DATASTORES, ON_VMS } from "./privileges.ts";

type CheckCall = Call & Pick<VolumeSpec, "nodes">;

export function checkVcenter(inventory: Inventory, settings: Settings, call: CheckCall): Promise<Check[]> {
  const { origin, user, tls } = inventory.vcenter.connection;
  const trusted = tls.thumbprint ? "it has the thumbprint that is set" : "trusted";
  const stages = (): Record<string, string> => ({
    address: `${origin}/sdk answers`,
    certificate: tls.insecure ? "not verified, since insecure-flag is set" : trusted,
    login: `logged in as ${user}`,
  });
  const unplaced = (failure: Failure): Check[] => [
    failedCheck(failure.code === "NoSpace" ? "space" : "datastore", failure),
  ];
  return checkConnected(inventory.vcenter.probe(call), stages, async ({ product, skewMs }) => [
    { subject: "version", ok: true, detail: product },
    checkClock("vCenter", skewMs),
    ...(await checkPlacement(inventory, settings, call).catch((error) => unplaced(onlyFailure(error)))),
    ...(await checkVms(inventory, call).catch(failingAs("rights"))),
  ]);
}

async function checkVms({ vcenter, vms }: Inventory, call: CheckCall): Promise<Check[]> {
  const objects = await vms.ofNodes(call.nodes?.() ?? [], call);
  const rights = await checkPrivileges(vcenter, { objects, kind: "nodes' VMs", needs: ON_VMS }, call);
  const pinning = objects.filter(({ snapshotDisks }) => snapshotDisks.some(({ vDiskId }) => vDiskId));
  if (pinning.length === 0) return rights;
  const detail = `snapshots of the VMs ${namesOf(pinning)} include volumes, which can be neither detached nor grown`;
  const fix =
    "Delete those snapshots once no backup is reading them, and leave the nodes out of backups that take them. A revert would roll the volumes back.";
  return [...rights, verdict("vm snapshots", false, detail, fix)];
}

async function checkPlacement(inventory: Inventory, settings: Settings, call: CheckCall): Promise<Check[]> {
  const { datastore } = await place(inventory, { settings, bytes: MIB, nodes: call.nodes }, call);
  const { name, url, freeBytes } = datastore;
  const [hosts, { unlisted }] = await Promise.all([
    inventory.vms.hostsOf(call.nodes?.() ?? [], call),
    inventory.disks.catalog(call),
  ]);
  const cutOff = [...hosts].filter((host) => !datastore.hosts.get(host));
  const onDatastore = { objects: [datastore], kind: `datastore ${name}`, needs: ON_DATASTORES };
  const fix = "Grant Datastore.FileManagement on it. docs/vsphere.md lists all the privileges.";
  const rights = unlisted.some((one) => one.url === url)
    ? [verdict("rights", false, `the user may not list the disks on ${name}`, fix)]
    : await checkPrivileges(inventory.vcenter, onDatastore, call).catch(failingAs("rights"));
  return [
    { subject: "datastore", ok: true, detail: `new disks go to ${name}` },
    { subject: "space", ok: true, detail: `${name} has ${Math.floor(freeBytes / GIB)} GiB free` },
    ...rights,
    verdict(
      "hosts",
      cutOff.length === 0,
      `${hosts.size - cutOff.length} of the ${hosts.size} hosts that the nodes run on reach ${name}`,
      `Mount it on ${cutOff.join(", ")}, or keep this class's pods off the nodes there.`,
    ),
  ];
}
