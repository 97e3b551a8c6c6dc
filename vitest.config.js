import { defineConfig } from "vitest/config";
import { FileOrder } from "./test/support/file-order.ts";

const CHAOS = "test/system/chaos.test.ts";
const project = (name, test) => ({
  test: { name, testTimeout: 180_000, hookTimeout: 600_000, setupFiles: "test/support/take-turn.ts", ...test },
});

export default defineConfig({
  test: {
    globalSetup: [
      "test/support/build.ts",
      "test/support/turns.ts",
      ...(process.env.CI ? ["test/support/install-go-programs.ts"] : []),
    ],
    // This is only a ceiling. test/support/turns.ts decides how many files run at once.
    maxWorkers: 7,
    sequence: { sequencer: FileOrder },
    projects: [
      project("unit", { include: ["test/**/*.test.ts"], exclude: ["test/{cluster,system,openstack,guest}/**"] }),
      project("cluster", { include: ["test/cluster/**/*.test.ts"], globalSetup: "test/support/shared-cluster.ts" }),
      // Each of these starts components of its own: a control plane to break, kubelet, Gluster or Nomad.
      project("system", { include: ["test/system/**/*.test.ts"], exclude: [CHAOS] }),
      project("openstack", {
        include: ["test/openstack/**/*.test.ts"],
        globalSetup: ["test/support/snapshot-cluster.ts", "test/support/openstack/global-setup.ts"],
        testTimeout: 300_000,
      }),
      // Its short Lease cannot be renewed while other files starve the API server, so it runs alone.
      project("chaos", { include: [CHAOS], sequence: { groupOrder: 1 } }),
      // An emulated guest needs the machine to itself.
      project("guest", { include: ["test/guest/*.test.ts"], sequence: { groupOrder: 2 }, testTimeout: 600_000 }),
    ],
  },
});
