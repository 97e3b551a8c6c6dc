import { onTestFinished } from "vitest";
import { createConnector } from "../../../src/backends/heketi/connector.ts";
import { heketiTypes } from "../../../src/backends/heketi/types.ts";
import { parseClass } from "../../../src/backends/class-config.ts";
import { startHeketi } from "../../support/heketi/simulator.ts";
import { newJob, newSpec } from "../calls.ts";

export const FILE = { backend: "heketi-file", restsecretname: undefined, secretName: "heketi" };

/** A simulator, and a driver opened on it, for one test. */
export async function setUp(options = {}, parameters = {}) {
  const heketi = await startHeketi(options);
  onTestFinished(heketi.stop);
  const backendTypes = heketiTypes({ observe() {} });
  const connector = createConnector({ observe() {} });
  const open = (credentials = { key: heketi.key }, more = {}) => {
    const typed = JSON.parse(JSON.stringify({ resturl: heketi.url, restsecretname: "heketi", ...parameters, ...more }));
    const { backendType, endpoint, settings } = parseClass(backendTypes, typed, "storage");
    const { block, file } = connector.open(endpoint, credentials);
    return Object.assign(backendType.name === "heketi-file" ? file : block, { settings });
  };
  const backend = open();
  const { settings } = backend;
  const create = async (spec, job) => backend.volumes.create(newSpec(settings, spec), job ?? (await newJob(backend)));
  const sent = (method, path = /./) => heketi.requests.filter((one) => one.method === method && path.test(one.path));
  return { heketi, backend, settings, open, create, sent };
}
