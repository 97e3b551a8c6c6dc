// The arguments of the back-end port, as a controller would pass them.
import { randomUUID } from "node:crypto";
import { Failure } from "../../src/base/failure.ts";
import { GIB } from "../../src/base/quantity.ts";
import { DEADLINE_WINDOW_MS } from "../../src/lifecycle/attempt.ts";

export const newOwner = () => ({ tag: "0a1b2c3d", uid: randomUUID() });

/** Fits every kind of call and job, and keeps what the back end told it. */
export function newCall(overrides = {}) {
  const call = {
    signal: new AbortController().signal,
    deadline: 0,
    get earlier() {
      return { deadline: call.deadline, token: call.token };
    },
    isRetry: false,
    readOnly: false,
    isShared: false,
    said: [],
    endings: 0,
    confirmations: 0,
    progress: (message) => void call.said.push(message),
    warn: (failure) => void call.said.push(failure.explanation),
    record: async (token) => void (call.token = token),
    exclusively: (change) => change(),
    ended: () => void call.endings++,
    confirm: async () => void call.confirmations++,
    isRecorded: () => false,
    ...overrides,
  };
  return call;
}

export async function timeAt(backend) {
  await backend.ready(newCall());
  return backend.serverTime?.() ?? Date.now();
}

export async function newJob(backend, windowMs = DEADLINE_WINDOW_MS) {
  return newCall({ deadline: (await timeAt(backend)) + windowMs });
}

export function newSpec(settings, overrides = {}) {
  return { owner: newOwner(), namespace: "shop", claim: "data", bytes: GIB, settings, ...overrides };
}

/** The Failure that `work` throws. Success, or any other error, fails the test. */
export async function failureOf(work) {
  try {
    await (typeof work === "function" ? work() : work);
  } catch (error) {
    if (error instanceof Failure) return error;
    throw error;
  }
  throw new Error("Expected a Failure, but the call succeeded");
}
