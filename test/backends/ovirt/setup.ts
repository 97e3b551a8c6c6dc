import { randomUUID } from "node:crypto";
import { expect, onTestFinished } from "vitest";
import { ovirtDrivers } from "../../../src/backends/ovirt/driver.ts";
import { Failure } from "../../../src/base/failure.ts";
import { startEngine } from "../../support/ovirt/simulator.ts";

export const GIB = 2 ** 30;

export const newDriver = (observe = () => {}) => ovirtDrivers({ observe })[0];

export function specOf({ domain = "nfs", isThin = true, ...rest } = {}) {
  const owner = { tag: "0badcafe", uid: randomUUID() };
  return { owner, namespace: "shop", claim: "data", bytes: GIB, settings: { domain, isThin }, ...rest };
}

/** Serves as any kind of call. `said` collects its progress messages. */
export function job(overrides = {}) {
  const said = [];
  return {
    said,
    signal: new AbortController().signal,
    progress: (message) => said.push(message),
    deadline: Date.now() + 120_000,
    ended() {},
    async confirm() {},
    accountedFor: () => false,
    readOnly: false,
    ...overrides,
  };
}

export async function setUp(options) {
  const engine = await startEngine(options);
  onTestFinished(() => engine.stop());
  const driver = newDriver();
  const open = (changes) => driver.open({}, { ...engine.credentials, ...changes });
  const backend = open();
  return {
    engine,
    backend,
    open,
    create: (spec) => backend.create(specOf(spec), job()),
    /** The requests to the API with this method. */
    sent: (method) => engine.requests.filter((one) => one.method === method && !one.path.includes("/sso/")),
  };
}

export async function failureOf(work) {
  const failure = await work.catch((error) => error);
  expect(failure).toBeInstanceOf(Failure);
  return failure;
}

export const many = (count, work) => Promise.all(Array.from({ length: count }, (_, index) => work(index)));
