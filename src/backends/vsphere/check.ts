import { Failure, onlyFailure } from "../../base/failure.ts";
import { GIB, MIB } from "../../base/quantity.ts";
import type { Call, Check, VolumeSpec } from "../backend.ts";
import { failedCheck, passedChecks, stagesUntil, verdict } from "../shared/checks.ts";
import type { Settings } from "./class-parameters.ts";
import type { Connection } from "./connection.ts";
import type { Inventory } from "./inventory.ts";
import { place } from "./placement.ts";

const TOLERATED_SKEW_MS = 60_000;

type CheckCall = Call & Pick<VolumeSpec, "nodes">;

export async function checkVcenter(inventory: Inventory, settings: Settings, call: CheckCall): Promise<Check[]> {
  const passed = passedStages(inventory.vcenter.connection);
  const info = await inventory.vcenter.probe(call).catch(onlyFailure);
  if (info instanceof Failure) return stagesUntil(info, passed);
  const skewMs = Math.abs(info.skewMs);
  const skew = `vCenter's clock differs from this one by ${Math.round(skewMs / 1000)} s`;
  const placement = await checkPlacement(inventory, settings, call).catch(onlyFailure);
  return [
    ...passed,
    { subject: "version", ok: true, detail: info.product },
    verdict("clock", skewMs <= TOLERATED_SKEW_MS, skew, "Synchronize both clocks with NTP."),
    ...(placement instanceof Failure
      ? [failedCheck(placement.code === "NoSpace" ? "space" : "datastore", placement)]
      : placement),
  ];
}

function passedStages({ origin, user, tls }: Connection): Check[] {
  const trusted = tls.thumbprint ? "it has the thumbprint that is set" : "trusted";
  return passedChecks({
    address: `${origin}/sdk answers`,
    certificate: tls.insecure ? "not verified, since insecure-flag is set" : trusted,
    login: `logged in as ${user}`,
  });
}

async function checkPlacement(inventory: Inventory, settings: Settings, call: CheckCall): Promise<Check[]> {
  const { datastore } = await place(inventory, { settings, bytes: MIB, nodes: call.nodes }, call);
  const { name, url, freeBytes } = datastore;
  const [hosts, { unlisted }] = await Promise.all([
    inventory.vms.hostsOf(call.nodes?.() ?? [], call),
    inventory.disks.catalog(call),
  ]);
  const cutOff = [...hosts].filter((host) => !datastore.hosts.get(host));
  const mayList = !unlisted.some((one) => one.url === url);
  return [
    { subject: "datastore", ok: true, detail: `new disks go to ${name}` },
    { subject: "space", ok: true, detail: `${name} has ${Math.floor(freeBytes / GIB)} GiB free` },
    verdict(
      "rights",
      mayList,
      `the user may ${mayList ? "" : "not "}list the disks on ${name}`,
      "Grant Datastore.FileManagement on it. docs/vsphere.md lists all the privileges.",
    ),
    verdict(
      "hosts",
      cutOff.length === 0,
      `${hosts.size - cutOff.length} of the ${hosts.size} hosts that the nodes run on reach ${name}`,
      `Mount it on ${cutOff.join(", ")}, or keep this class's pods off the nodes there.`,
    ),
  ];
}
