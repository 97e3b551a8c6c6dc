// VMware's own simulator, from the Go module govmomi: built once into the cache, and run as a process.
import { execFile, spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync } from "node:fs";
import http from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text as readText } from "node:stream/consumers";
import { promisify } from "node:util";
import { decodeMessage, encodeRequest, Ref } from "../../../src/backends/vsphere/xml.ts";
import { CACHE, condaPrograms } from "../components.ts";
import { sleep } from "../wait.ts";

const SOURCE = join(import.meta.dirname, "vcsim");
const sources = readdirSync(SOURCE).map((file) => readFileSync(join(SOURCE, file)));
const BUILT = join(CACHE, `vcsim-${createHash("sha256").update(Buffer.concat(sources)).digest("hex").slice(0, 12)}`);

/** Resolves with the folder that has the program, and VMware's generated types, which carry its schema. */
export async function installVcsim() {
  if (existsSync(join(BUILT, "vcsim"))) return BUILT;
  const { go } = condaPrograms("go", ["go"], ["go"]);
  console.error(`Building VMware's simulator into ${BUILT}`);
  mkdirSync(BUILT, { recursive: true });
  const script = `
    go=$1 built=$2
    [ -e "$built/vcsim" ] && exit
    "$go" build -buildvcs=false -o "$built/building" .
    module=$("$go" list -m -f '{{.Dir}}' github.com/vmware/govmomi)
    for api in vim25 pbm; do cat "$module/$api/types/types.go" "$module/$api/types/enum.go" > "$built/$api.go"; done
    mv "$built/building" "$built/vcsim"`;
  await promisify(execFile)("flock", [BUILT, "sh", "-ec", script, "sh", go, BUILT], {
    cwd: SOURCE,
    env: { ...process.env, CGO_ENABLED: "0" },
  });
  return BUILT;
}

export const many = (value) => (value === undefined ? [] : [value].flat());

/** A string where the schema takes any type. Stowage sends none, so its encoder has no way to say so. */
export const asText = (text) => new Ref("xsd:string", text);

/** Starts it, and logs in as its administrator. It ends, and removes `folder`, when this process does. */
export async function startVcsim() {
  const folder = mkdtempSync(join(tmpdir(), "stowage-vcsim-"));
  const child = spawn(join(await installVcsim(), "vcsim"), [folder], { stdio: "pipe" });
  let log = "";
  child.stderr.on("data", (chunk) => (log = (log + chunk).slice(-4_000)));
  const exited = once(child, "exit");
  const [address] = await Promise.race([
    once(createInterface({ input: child.stdout }), "line"),
    exited.then(() => [undefined]),
  ]);
  if (!address) throw new Error(`VMware's simulator did not start: ${log}`);
  for (const handle of [child, child.stdin, child.stdout, child.stderr]) handle.unref();
  const agent = new http.Agent({ keepAlive: true, noDelay: true });

  const post = (path, body, headers = {}, method = "POST") =>
    new Promise((resolve, reject) => {
      const request = http.request(`http://${address}${path}`, { method, agent, headers }, (reply) =>
        readText(reply).then((text) => resolve({ status: reply.statusCode, headers: reply.headers, text }), reject),
      );
      request.on("error", (error) => reject(new Error(`${error.message}\n${log}`))).end(body);
    });

  let cookie;
  async function call(method, target, fields = {}) {
    const request = encodeRequest("urn:vim25", method, { _this: target, ...fields });
    const reply = await post("/sdk", request.replaceAll(' type="xsd:', ' xsi:type="xsd:'), cookie && { cookie });
    if (reply.status !== 200) throw new Error(`The simulator refused ${method}: ${reply.text}`);
    cookie ??= reply.headers["set-cookie"]?.[0].split(";")[0];
    return decodeMessage(reply.text).fields.returnval;
  }
  const content = await call("RetrieveServiceContent", new Ref("ServiceInstance", "ServiceInstance"));
  await call("Login", content.sessionManager, { userName: "administrator", password: "unchecked" });

  async function read(ref, ...pathSet) {
    const specSet = { propSet: { type: ref.type, pathSet }, objectSet: { obj: ref } };
    const { objects } = await call("RetrievePropertiesEx", content.propertyCollector, { specSet, options: {} });
    return Object.fromEntries(many(objects.propSet).map(({ name, val }) => [name, val]));
  }

  /** Resolves with a task's `info` once it has ended. */
  async function ended(task) {
    for (; ; await sleep(5)) {
      const { info } = await read(task, "info");
      if (["success", "error"].includes(info.state)) return info;
    }
  }

  return {
    folder,
    content,
    cookie,
    post,
    call,
    read,
    ended,
    /** Runs a task to its end, and resolves with its result. */
    async run(method, target, fields) {
      const { result, error } = await ended(await call(method, target, fields));
      if (error) throw new Error(`The simulator failed ${method}: ${JSON.stringify(error)}`);
      return result;
    },
    /** The routes of vcsim/controls.go. */
    async control(route, { type, id }, input) {
      const reply = await post(`/control/${route}`, JSON.stringify({ type, id, ...input }));
      if (reply.status !== 200) throw new Error(reply.text);
      return JSON.parse(reply.text);
    },
    async close() {
      child.ref();
      child.stdin.end();
      await exited;
      agent.destroy();
    },
  };
}
