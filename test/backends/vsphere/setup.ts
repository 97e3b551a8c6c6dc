import { beforeAll, expect, onTestFinished } from "vitest";
import { parseClass } from "../../../src/backends/class-config.ts";
import { createBackendTypes } from "../../../src/backends/table.ts";
import { createConnector } from "../../../src/backends/vsphere/connector.ts";
import { credentialsOf, startVcenter } from "../../support/vsphere/simulator.ts";
import { installVcsim } from "../../support/vsphere/vcsim.ts";
import { newCall, newJob, newOwner, newSpec } from "../calls.ts";

beforeAll(installVcsim);

/** What one process has for a class and a Secret. */
export function open(credentials, parameters = {}) {
  const types = createBackendTypes({ observe() {} });
  const { backendType, endpoint, settings } = parseClass(types, { backend: "vsphere", ...parameters }, "storage");
  const connector = createConnector({ observe() {} });
  const backend = connector.open(endpoint, credentials);
  const { volumes, attacher, expander } = backend;
  return {
    backendType,
    connector,
    backend,
    settings,
    volumes,
    attacher,
    create: async (spec, job) => volumes.create(newSpec(settings, spec), job ?? (await newJob(backend))),
    grow: async (volume, bytes) => expander.expand(volume, bytes, await newJob(backend)),
    snapshot: async (source) => backend.snapshots.create({ owner: newOwner(), source }, await newJob(backend)),
    remove: (volume) => volumes.remove(volume, newCall()),
    attach: (volume, vm, call = newCall()) => attacher.attach(volume.id, vm.id, call),
    detach: (volume, vm, call = newCall()) => attacher.detach(volume.id, vm.id, call),
  };
}

/**
 * A vCenter for one test, and a process that uses it. The test fails if a request broke VMware's schema, or if
 * another number of tasks failed than `failedTasks`.
 */
export async function setUp({ parameters = { datastore: "shared" }, failedTasks = 0, ...options } = {}) {
  const vcenter = await startVcenter(options);
  onTestFinished(async () => {
    await vcenter.close();
    expect(vcenter.malformed).toEqual([]);
    expect(vcenter.failedTasks()).toHaveLength(failedTasks);
  });
  const reopen = (other = parameters, settings) => open(credentialsOf(vcenter, settings), other);
  const sent = (method) => vcenter.requests.filter((request) => request.method === method);
  const diskOf = ({ id }) => vcenter.volumes().find((disk) => disk.id === id);
  return { vcenter, reopen, sent, diskOf, ...reopen() };
}
