import { X509Certificate } from "node:crypto";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { HttpClient } from "../../src/backends/shared/http.ts";
import { retryAfterMs } from "../../src/base/retry-after.ts";
import { readControllerConfig } from "../../src/config/controller.ts";
import { readOptionalProxyRule, readProxyRule } from "../../src/base/proxy.ts";
import { selfSigned } from "../support/certificates.ts";
import { startHttpProxy } from "../support/http-proxy.ts";
import { serveOnLoopback } from "../support/loopback.ts";

const tls = selfSigned("DNS:storage.test");
const stranger = selfSigned("DNS:storage.test");
const thumbprintOf = ({ cert }) => new X509Certificate(cert).fingerprint256;

function sender(target, environment = {}) {
  const client = new HttpClient({ product: "Heketi", observe() {}, ...target }, environment);
  return () => client.send({ method: "POST", path: "/a?b=c", operation: "a", headers: {}, body: "d" });
}

describe("through a proxy", () => {
  /** Only the proxy knows the back end's name. */
  async function behindProxy(scheme, trust, login = "me:p%40ss") {
    const seen = [];
    const server = await serveOnLoopback({ tls: scheme === "https" && tls }, ({ url, headers }, response) => {
      seen.push({ url, ...headers });
      response.end("hello");
    });
    const proxy = await startHttpProxy({ login: "me:p@ss" });
    onTestFinished(() => (proxy.stop(), server.stop()));
    const host = `storage.test:${server.port}`;
    const environment = { USE_PROXY: "True", [`${scheme}_proxy`]: `http://${login}@${proxy.host}/` };
    return { send: sender({ origin: `${scheme}://${host}`, ...trust }, environment), host, seen, proxy };
  }

  test.each([{ ca: tls.cert }, { thumbprint: thumbprintOf(tls) }])("HTTPS shares one tunnel (%#)", async (trust) => {
    const { send, host, seen, proxy } = await behindProxy("https", trust);
    expect([await send(), await send()]).toMatchObject([{ text: "hello" }, { text: "hello" }]);
    expect(proxy.asked).toEqual([`CONNECT ${host}`]);
    expect(seen[0]).not.toHaveProperty("proxy-authorization");
  });

  test("plain HTTP is forwarded", async () => {
    const { send, host, seen, proxy } = await behindProxy("http");
    expect(await send()).toMatchObject({ text: "hello" });
    expect(proxy.asked).toEqual([`POST http://${host}/a?b=c`]);
    expect(seen).toMatchObject([{ url: "/a?b=c", host }]);
  });

  test.each([{ ca: stranger.cert }, { thumbprint: thumbprintOf(stranger) }])(
    "nothing is sent to a server with another certificate (%#)",
    async (trust) => {
      const { send, seen } = await behindProxy("https", trust);
      await expect(send()).rejects.toMatchObject({ code: "Certificate", outcome: "known" });
      expect(seen).toEqual([]);
    },
  );

  test.each(["http", "https"])("a refusal of %s names the proxy, and not its password", async (scheme) => {
    const { send, host, proxy } = await behindProxy(scheme, { ca: tls.cert }, "me:hunter2");
    await expect(send()).rejects.toMatchObject({
      outcome: "known",
      message: `cannot connect to Heketi at ${scheme}://${host} through proxy http://${proxy.host}: the proxy answered 407`,
      fix: expect.stringContaining("NO_PROXY"),
    });
  });
});

describe("the proxy variables", () => {
  const HTTPS_PROXY = "proxy.test:3128";

  test("count only with USE_PROXY, and are then checked at start without being quoted", () => {
    const broken = { HTTPS_PROXY: "http://me:hunter2@:" };
    expect(readOptionalProxyRule(broken)).toBeUndefined();
    expect(readControllerConfig(broken, {}).kube.proxyRule).toBeUndefined();
    expect(() => readControllerConfig({ ...broken, USE_PROXY: "true" }, {})).toThrow(
      /^HTTPS_PROXY is not the address of a proxy$/,
    );
    const socks = { USE_PROXY: "true", HTTPS_PROXY: "socks5://proxy.test" };
    expect(() => sender({ origin: "https://storage.test" }, socks)).toThrow("SOCKS");
  });

  test.each([
    ["https://a.test", "", true],
    ["http://a.test", "", false],
    ["https://localhost:1", "", false],
    ["https://127.0.0.2", "", false],
    ["https://[::1]", "", false],
    ["https://a.test", "*", false],
    ["https://b.a.test", '"other.test, A.test"\n', false],
    ["https://ba.test", "a.test", true],
    ["https://a.test", ".a.test", true],
    ["https://heketi.storage.svc.", "*.svc", false],
    ["https://a.test", "a.test:443", false],
    ["https://a.test:8443", "a.test:443", true],
    ["https://192.0.2.7", "192.0.2.0/24", false],
    ["https://192.0.2.7", "192.0.2.8,2.7,192.0.2.0/99,::/0", true],
    ["https://[2001:db8::7]", "2001:db8::/32", false],
    ["https://[2001:db8::7]:8", "[2001:db8::7]:8", false],
  ])("%s with NO_PROXY %j is proxied: %s", (url, NO_PROXY, isProxied) => {
    const proxy = readProxyRule({ HTTPS_PROXY, NO_PROXY })(new URL(url));
    expect(proxy?.origin).toBe(isProxied ? `http://${HTTPS_PROXY}` : undefined);
  });
});

describe("Retry-After", () => {
  test.each([
    [{ "retry-after": "7" }, 7_000],
    [{ "retry-after": "Mon, 01 Jan 2001 00:00:09 GMT", date: "Mon, 01 Jan 2001 00:00:00 GMT" }, 9_000],
    [{ "retry-after": "86400" }, 300_000],
    [{ "retry-after": "soon" }, 0],
    [{}, 0],
  ])("%j is %d ms", (headers, ms) => expect(retryAfterMs(headers)).toBe(ms));

  test.each([429, 503])("with %d, nothing is sent until it has passed", async (status) => {
    let requests = 0;
    const server = await serveOnLoopback({}, (_, response) =>
      response.writeHead(requests++ === 0 ? status : 200, { "retry-after": "200" }).end(),
    );
    onTestFinished(() => (vi.restoreAllMocks(), server.stop()));
    const send = sender({ origin: server.origin });
    expect(await send()).toMatchObject({ status });
    const failure = await send().catch((error) => error);
    expect(failure).toMatchObject({ outcome: "known", message: expect.stringContaining(`answered ${status}`) });
    expect([requests, failure.retryAfterMs > 100_000]).toEqual([1, true]);

    vi.spyOn(performance, "now").mockReturnValue(performance.now() + 200_000);
    expect([await send(), await send()]).toMatchObject([{ status: 200 }, { status: 200 }]);
  });
});
