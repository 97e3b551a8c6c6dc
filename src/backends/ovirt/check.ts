import { Failure, onlyFailure } from "../../base/failure.ts";
import { GIB } from "../../base/quantity.ts";
import type { Call, Check } from "../backend.ts";
import { failedCheck, passedChecks, stagesUntil, verdict } from "../shared/checks.ts";
import type { Connection } from "./connection.ts";
import { Domains, type Domain } from "./domains.ts";
import { versionFailure, type Engine, type EngineInfo } from "./engine.ts";
import type { Settings } from "./class-parameters.ts";
import { place } from "./placement.ts";

const TOLERATED_SKEW_MS = 60_000;

export async function checkEngine(engine: Engine, settings: Settings, call: Call): Promise<Check[]> {
  const passed = passedStages(engine.connection);
  const info = await engine.info(call).catch(onlyFailure);
  if (info instanceof Failure) return stagesUntil(info, passed);
  const tooOld = versionFailure(info);
  const domain = await checkDomain(engine, settings, call).catch(onlyFailure);
  return [
    ...passed,
    tooOld ? failedCheck("version", tooOld) : { subject: "version", ok: true, detail: `the engine is ${info.version}` },
    checkClock(info),
    ...(domain instanceof Failure ? [failedCheck("storage domain", domain)] : domain),
  ];
}

function passedStages({ origin, root, insecure, username }: Connection): Check[] {
  const verified = insecure ? "not verified, since ovirt_insecure is set" : "trusted";
  return passedChecks({
    address: `${origin}${root}/api answers`,
    certificate: origin.startsWith("https:") ? verified : "none: the password travels unencrypted",
    login: `signed on as ${username}`,
    rights: "the user has an administrator role",
  });
}

function checkClock({ skewMs }: EngineInfo): Check {
  if (skewMs === undefined) return { subject: "clock", ok: true, detail: "the engine does not report its time" };
  const detail = `the engine's clock differs from this one by ${Math.round(Math.abs(skewMs) / 1000)} s`;
  return verdict("clock", Math.abs(skewMs) <= TOLERATED_SKEW_MS, detail, "Synchronize both clocks with NTP.");
}

async function checkDomain(engine: Engine, settings: Settings, call: Call): Promise<Check[]> {
  const domains = new Domains(engine);
  const { domain } = await place(engine, domains, settings, call);
  const status = await domains.statusOf(domain, call);
  const fix = "Attach and activate the storage domain in the engine.";
  return [verdict("storage domain", status === "active", `${domain.name} is ${status}`, fix), checkSpace(domain)];
}

function checkSpace({ name, freeBytes, reserveBytes }: Domain): Check {
  if (freeBytes === undefined) return { subject: "space", ok: true, detail: `${name} does not report its free space` };
  const detail = `${name} has ${Math.floor(freeBytes / GIB)} GiB free, and takes no disk below ${reserveBytes / GIB} GiB`;
  return verdict("space", freeBytes > 0 && freeBytes >= reserveBytes, detail, "Free or add space on the domain.");
}
