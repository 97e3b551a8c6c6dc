// A real image registry on loopback, with a certificate of its own.
import { spawn } from "node:child_process";
import { writeFileSync } from "node:fs";
import https from "node:https";
import { join } from "node:path";
import { stampChart } from "../../scripts/release/chart.ts";
import { chartRepository, VERSION } from "../../scripts/release/project.ts";
import { helmPath, newFile, newFolder, succeed } from "../shipping/tools.ts";
import { selfSigned } from "./certificates.ts";
import { unpackedProgram } from "./components.ts";
import { freePort } from "./ports.ts";
import { until } from "./wait.ts";

/** `host` is what the manual calls REGISTRY. Go programs trust it if their SSL_CERT_FILE is `caFile`. */
export async function startRegistry() {
  const [folder, { key, cert }, host] = [newFolder(), selfSigned(), `127.0.0.1:${await freePort()}`];
  const tls = { key: join(folder, "key"), certificate: join(folder, "cert") };
  writeFileSync(tls.key, key);
  writeFileSync(tls.certificate, cert);
  const config = { version: "0.1", storage: { filesystem: { rootdirectory: folder } }, http: { addr: host, tls } };
  const child = spawn(unpackedProgram("docker-registry", "docker-registry"), ["serve", newFile(config)], {
    stdio: "ignore",
  });
  const stop = () => void child.kill("SIGKILL");
  process.once("exit", stop);
  const answers = () =>
    new Promise((resolve, reject) =>
      https.get(`https://${host}/v2/`, { ca: cert }, (reply) => resolve(reply.resume())).on("error", reject),
    );
  await until("the registry", answers);
  return { host, caFile: tls.certificate, stop };
}

/** A registry with the chart as a release pushes it, but for an image that the test's nodes have already. */
export async function startChartRegistry() {
  const [registry, cwd] = [await startRegistry(), newFolder()];
  const helm = (...args) => succeed(helmPath(), args, { cwd, env: { HOME: cwd, SSL_CERT_FILE: registry.caFile } });
  await helm("package", stampChart(cwd, "localhost/stowage"));
  await helm("push", `stowage-${VERSION}.tgz`, chartRepository(registry.host));
  return registry;
}
