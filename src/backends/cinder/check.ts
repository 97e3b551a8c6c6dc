import { Failure, onlyFailure } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import type { Call, Check } from "../backend.ts";
import { checkConnected, failedCheck, verdict } from "../shared/checks.ts";
import { quotaUsage } from "./causes.ts";
import type { Settings } from "./class-parameters.ts";
import type { Cloud } from "./cloud.ts";
import type { Session } from "./keystone.ts";
import { findType, isMultiattach } from "./volume-types.ts";
import { zonesOf } from "./zones.ts";

type Finding = Omit<Check, "subject">;

export function checkCloud(cloud: Cloud, settings: Settings, call: Call): Promise<Check[]> {
  const { connection, login } = cloud.keystone;
  const verified = connection.tls.insecure ? "not verified, as the Secret asks" : "trusted";
  const stages = ({ userName, project }: Partial<Session> = {}): Record<string, string> => ({
    address: `${connection.authUrl} answers`,
    certificate: connection.authUrl.startsWith("https:") ? verified : "none: the login travels unencrypted",
    login: `logged in as ${userName}, in project ${project?.name} (${project?.id})`,
  });
  return checkConnected(login.session(call.signal), stages, () => checkServices(cloud, settings, call));
}

async function checkServices(cloud: Cloud, settings: Settings, call: Call): Promise<Check[]> {
  const check = async (subject: string, find: () => Promise<Finding>): Promise<Check> => {
    const finding = await find().catch(onlyFailure);
    if (finding instanceof Failure) return failedCheck(subject, finding);
    return verdict(subject, finding.ok, finding.detail, finding.fix ?? "");
  };

  const [cinder, nova] = await Promise.all([
    check("Cinder", async () => ({
      ok: true,
      detail: `answers, in API version 3.${await cloud.cinder.discover(call)}`,
    })),
    check("Nova", async () => ({ ok: true, detail: `answers, in API version 2.${await cloud.nova.discover(call)}` })),
  ]);
  if (!cinder.ok) return [cinder, nova];
  const forClass = await Promise.all([
    check("volume type", () => checkType(cloud, settings, call)),
    check("zone", () => checkZone(cloud, settings, nova.ok, call)),
    check("quota", async () => {
      const { hasRoom, words } = await quotaUsage(cloud, call);
      return { ok: hasRoom, detail: words, fix: "Delete volumes that are not needed, or have the quota raised." };
    }),
  ]);
  return [cinder, nova, ...forClass];
}

async function checkType({ cinder }: Cloud, settings: Settings, call: Call): Promise<Finding> {
  const type = await findType(cinder, settings.type, call);
  if (!type) return { ok: true, detail: "the class names none, and the project has no default" };
  const sharing = isMultiattach(type) ? ", and allows multiattach" : "";
  return { ok: true, detail: `${excerpt(type.name, 80)} ${settings.type ? "exists" : "is the default"}${sharing}` };
}

/** Cinder and Nova name their zones independently, and a cloud may forbid attaching across them. */
async function checkZone(cloud: Cloud, { zone }: Settings, hasNova: boolean, call: Call): Promise<Finding> {
  const forVolumes = await zonesOf(cloud.cinder, call);
  const forServers = hasNova ? await zonesOf(cloud.nova, call) : [];
  const lists = excerpt(`Cinder has ${forVolumes.join(", ") || "none"}; Nova has ${forServers.join(", ") || "none"}`);
  if (zone === undefined)
    return { ok: true, detail: `volumes go to their nodes' zone if Cinder has it, or else to its default. ${lists}` };
  const ok = forVolumes.includes(zone);
  const crossing = ok && !forServers.includes(zone) ? ", so the cloud must allow attaching across zones" : "";
  return {
    ok,
    detail: `${excerpt(zone, 80)} is ${ok ? "" : "not "}available. ${lists}${crossing}`,
    fix: "Set the class's availability to one of Cinder's zones, or leave it out.",
  };
}
