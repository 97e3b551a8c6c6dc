import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { expect, test } from "vitest";
import { PREFIX } from "../support/openstack/install.ts";

// Only the event that precedes a connection is raised. No socket is made.
test.each([
  ['"socket.connect", None, ("127.0.0.1", 1)', 0],
  ['"socket.connect", None, ("elsewhere.invalid", 1)', 1],
  ['"socket.bind", None, ("", 1)', 1],
  ['"socket.getaddrinfo", "elsewhere.invalid"', 1],
])("OpenStack's processes may use only loopback: %s", (event, status) => {
  const env = { PYTHONPATH: join(process.env.OPENSTACK_FOLDER, "python") };
  const result = spawnSync(join(PREFIX, "bin/python"), ["-c", `import sys; sys.audit(${event})`], { env });
  expect([result.status, result.stderr.includes("is not loopback")]).toEqual([status, status === 1]);
});
