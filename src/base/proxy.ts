// The proxy variables, read as kubectl and other Go programs read them.
import { BlockList, isIP } from "node:net";
import { invalid } from "./failure.ts";
import { clean, excerpt, parseBoolean } from "./text.ts";

/** The proxy for an address, or `undefined` for a direct connection. */
export type ProxyRule = (target: URL) => URL | undefined;

const LOOPBACK = ["localhost", "127.0.0.0/8", "::1"];

/** Clusters often put these variables into every pod, so they count only once `USE_PROXY` says so. */
export function readOptionalProxyRule(environment: NodeJS.ProcessEnv): ProxyRule | undefined {
  const typed = clean(environment.USE_PROXY ?? "") || "false";
  const isOn = parseBoolean(typed);
  if (isOn === undefined) throw invalid(`USE_PROXY is "${excerpt(typed, 80)}"`, "Set USE_PROXY to true or false.");
  if (!isOn) return undefined;
  readProxy(environment, "HTTP_PROXY");
  readProxy(environment, "HTTPS_PROXY");
  return readProxyRule(environment);
}

export function readProxyRule(environment: NodeJS.ProcessEnv): ProxyRule {
  const exemptions = [
    ...LOOPBACK,
    ...(readEitherCase(environment, "NO_PROXY")
      ?.toLowerCase()
      .match(/[^\s,]+/g) ?? []),
  ];
  return (target) =>
    exemptions.some((entry) => covers(entry, target))
      ? undefined
      : readProxy(environment, target.protocol === "https:" ? "HTTPS_PROXY" : "HTTP_PROXY");
}

function readEitherCase(environment: NodeJS.ProcessEnv, variable: string): string | undefined {
  return clean(environment[variable] ?? "") || clean(environment[variable.toLowerCase()] ?? "") || undefined;
}

function readProxy(environment: NodeJS.ProcessEnv, variable: string): URL | undefined {
  const typed = readEitherCase(environment, variable);
  if (typed === undefined) return undefined;
  const address = typed.includes("://") ? typed : `http://${typed}`;
  if (/^(https?|socks5h?):/i.test(address) && URL.canParse(address)) return new URL(address);
  // The value may hold a password.
  throw invalid(
    `${variable} is not the address of a proxy`,
    "Write it as http://HOST:PORT, or as http://USER:PASSWORD@HOST:PORT with the password percent-encoded.",
  );
}

/** An entry is `*`, a network, or an address or a domain with an optional port. `.a.b` leaves out `a.b` itself. */
function covers(entry: string, target: URL): boolean {
  if (entry === "*") return true;
  const host = target.hostname.replace(/^\[|]$|\.$/g, "");
  const [, bracketed, plain = entry, port] = /^(?:\[(.*)]|([^:]*))(?::(\d+))?$/.exec(entry) ?? [];
  if (port && port !== (target.port || (target.protocol === "https:" ? "443" : "80"))) return false;
  const name = (bracketed ?? plain).replace(/^\*/, "");
  if (isIP(host)) return isInNetwork(host, name);
  return name.startsWith(".") ? host.endsWith(name) : host === name || host.endsWith(`.${name}`);
}

function isInNetwork(address: string, network: string): boolean {
  const [family, width] = isIP(address) === 4 ? (["ipv4", 32] as const) : (["ipv6", 128] as const);
  const [first = "", bits = String(width)] = network.split("/");
  if (isIP(first) !== isIP(address) || !/^\d+$/.test(bits) || Number(bits) > width) return false;
  const list = new BlockList();
  list.addSubnet(first, Number(bits), family);
  return list.check(address, family);
}
