import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "vitest";
import { AttachLimit } from "../../src/csi/node/attach-limit.ts";
import { diskSlots } from "../../src/host/disk-slots.ts";

/** A VM's sysfs. A disk is `name` or `name@place`, and `ports` says for each root port whether it has a device. */
function machine({ onTestFinished }, [vendor, product], disks, ports = []) {
  const sys = mkdtempSync(join(tmpdir(), "stowage-sys-"));
  onTestFinished(() => rmSync(sys, { recursive: true }));
  const put = (folder, files = {}) => {
    mkdirSync(join(sys, folder), { recursive: true });
    for (const [name, text] of Object.entries(files)) writeFileSync(join(sys, folder, name), `${text}\n`);
    return join(sys, folder);
  };
  put("class/dmi/id", { sys_vendor: vendor, product_name: product });
  for (const [name, place = "host0"] of disks.map((disk) => disk.split("@"))) {
    symlinkSync(put(`devices/${place}/block/${name}`), join(put("block"), name));
  }
  put("bus/pci/devices/0000:00:00.0", { vendor: "0x8086", device: "0x29c0" });
  for (const [index, isTaken] of ports.entries()) {
    const port = `bus/pci/devices/0000:00:02.${index}`;
    put(port, { vendor: "0x1b36", device: "0x000c" });
    put(`${port}/0000:00:02.${index}:pcie001`);
    if (isTaken) put(`${port}/0000:0${index + 1}:00.0`);
  }
  const own = [];
  const hardware = { slots: () => diskSlots(sys), ownDisks: async () => own };
  return { own, hardware, limit: new AttachLimit("auto", hardware) };
}

const VMWARE = ["VMware, Inc.", "VMware7,1"];
const NOVA = ["OpenStack Foundation", "OpenStack Nova"];

test.for([
  [VMWARE, ["sda"], [], 59, 59],
  [VMWARE, ["sda", "sdb", "sdc", "sdd@host3/session1", "sde@ata1/host4"], [], 59, 57],
  [NOVA, ["vda"], [], 25, 25],
  [NOVA, ["vda", "vdb"], [], 25, 24],
  [NOVA, ["vda", "vdb"], [true, true, true, false, false], 3, 2],
  [NOVA, ["vda"], [true, true], 1, 1],
  [["Red Hat", "OpenStack Compute"], ["sda"], [true, false], 255, 255],
  [["oVirt", "RHEL"], ["vda"], [], 0, 0],
])(
  "a %j with %j and root ports %j takes %i volumes, and later %i",
  async ([identity, disks, ports, ...limits], context) => {
    const { limit } = machine(context, identity, disks, ports);
    context.expect([await limit.read(), await limit.read()]).toEqual(limits);
  },
);

test("the driver's own disks never count, even before they are mounted", async (context) => {
  const { expect } = context;
  const { limit, own, hardware } = machine(context, VMWARE, ["sda", "sdb", "sdc", "sdd"]);
  expect(await limit.read()).toBe(59);
  limit.reset();
  expect(await limit.read()).toBe(59);
  own.push("sdb", "sdc");
  expect(await limit.read()).toBe(58);
  own.pop();
  expect(await limit.read()).toBe(58);
  expect(await new AttachLimit(7, hardware).read()).toBe(7);
});
