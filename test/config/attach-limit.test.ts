import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "vitest";
import { hardwareAttachLimit } from "../../src/config/attach-limit.ts";

test.for([
  ["VMware, Inc.", "VMware7,1", "sda", 59],
  ["OpenStack Foundation", "OpenStack Nova", "vda", 25],
  ["Red Hat", "OpenStack Compute", "sda", 255],
  ["oVirt", "RHEL", "vda", 0],
])("a %s %s that boots from %s takes %i volumes", ([vendor, product, disk, limit], { expect, onTestFinished }) => {
  const sys = mkdtempSync(join(tmpdir(), "stowage-sys-"));
  onTestFinished(() => rmSync(sys, { recursive: true }));
  for (const folder of ["class/dmi/id", `block/${disk}`]) mkdirSync(join(sys, folder), { recursive: true });
  writeFileSync(join(sys, "class/dmi/id/sys_vendor"), `${vendor}\n`);
  writeFileSync(join(sys, "class/dmi/id/product_name"), `${product}\n`);
  expect(hardwareAttachLimit(sys)).toBe(limit);
});
