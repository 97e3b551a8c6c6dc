import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** A self-signed certificate, which is its own CA, as PEM text. */
export function selfSigned(altNames = "IP:127.0.0.1,DNS:localhost") {
  const folder = mkdtempSync(join(tmpdir(), "stowage-cert-"));
  const args = "req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -days 30 -subj /CN=stowage-test".split(" ");
  execFileSync("openssl", [...args, "-addext", `subjectAltName=${altNames}`], { cwd: folder, stdio: "ignore" });
  const [key, cert] = ["key", "cert"].map((file) => readFileSync(join(folder, file), "utf8"));
  rmSync(folder, { recursive: true });
  return { key, cert };
}
