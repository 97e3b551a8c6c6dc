import { GIB } from "../../base/quantity.ts";
import type { Call, Check } from "../backend.ts";
import { checkClock, checkConnected, failedCheck, failingAs, verdict } from "../shared/checks.ts";
import { Domains, type Domain } from "./domains.ts";
import { versionFailure, type Engine } from "./engine.ts";
import type { Settings } from "./class-parameters.ts";
import { place } from "./placement.ts";

export function checkEngine(engine: Engine, settings: Settings, call: Call): Promise<Check[]> {
  const { origin, root, insecure, username } = engine.connection;
  const verified = insecure ? "not verified, since ovirt_insecure is set" : "trusted";
  const stages = (): Record<string, string> => ({
    address: `${origin}${root}/api answers`,
    certificate: origin.startsWith("https:") ? verified : "none: the password travels unencrypted",
    login: `signed on as ${username}`,
    rights: "the user has an administrator role",
  });
  return checkConnected(engine.info(call), stages, async (info) => {
    const tooOld = versionFailure(info);
    const noClock = { subject: "clock", ok: true, detail: "the engine does not report its time" };
    return [
      tooOld
        ? failedCheck("version", tooOld)
        : { subject: "version", ok: true, detail: `the engine is ${info.version}` },
      info.skewMs === undefined ? noClock : checkClock("the engine", info.skewMs),
      ...(await checkDomain(engine, settings, call).catch(failingAs("storage domain"))),
    ];
  });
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
