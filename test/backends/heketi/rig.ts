import { onTestFinished } from "vitest";
import { heketiDrivers } from "../../../src/backends/heketi/drivers.ts";
import { readClassProfile } from "../../../src/backends/profile.ts";
import { startHeketi } from "../../support/heketi/simulator.ts";
import { newJob, newSpec } from "../calls.ts";

export const FILE = { backend: "heketi-file", restsecretname: undefined, secretName: "heketi" };

/** A simulator, and a driver opened on it, for one test. */
export async function setUp(options = {}, parameters = {}) {
  const heketi = await startHeketi(options);
  onTestFinished(heketi.stop);
  const drivers = heketiDrivers({ observe() {} });
  const open = (credentials = { key: heketi.key }, more = {}) => {
    const typed = JSON.parse(JSON.stringify({ resturl: heketi.url, restsecretname: "heketi", ...parameters, ...more }));
    const { driver, endpoint, settings } = readClassProfile(drivers, typed, "storage");
    return Object.assign(driver.open(endpoint, credentials), { settings });
  };
  const backend = open();
  const { settings } = backend;
  const create = async (spec, job) => backend.create(newSpec(settings, spec), job ?? (await newJob(backend)));
  const sent = (method, path = /./) => heketi.requests.filter((one) => one.method === method && path.test(one.path));
  return { heketi, backend, settings, open, create, sent };
}
