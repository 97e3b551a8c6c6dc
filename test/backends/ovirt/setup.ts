import { onTestFinished } from "vitest";
import { createConnector } from "../../../src/backends/ovirt/connector.ts";
import { ovirtTypes } from "../../../src/backends/ovirt/type.ts";
import { startEngine } from "../../support/ovirt/simulator.ts";
import { newCall, newSpec } from "../calls.ts";

export const newType = (observe = () => {}) => ovirtTypes({ observe })[0];

export const specOf = ({ domain = "nfs", isThin = true, ...rest } = {}) => newSpec({ domain, isThin }, rest);

/** Serves as any kind of call. */
export const job = (overrides) => newCall({ deadline: Date.now() + 120_000, readOnly: false, ...overrides });

export async function setUp(options) {
  const engine = await startEngine(options);
  onTestFinished(() => engine.stop());
  const connector = createConnector({ observe() {} });
  const open = (changes) => connector.open({}, { ...engine.credentials, ...changes });
  const backend = open();
  return {
    engine,
    backend,
    open,
    create: (spec) => backend.volumes.create(specOf(spec), job()),
    /** The requests to the API with this method. */
    sent: (method) => engine.requests.filter((one) => one.method === method && !one.path.includes("/sso/")),
  };
}

export const many = (count, work) => Promise.all(Array.from({ length: count }, (_, index) => work(index)));
