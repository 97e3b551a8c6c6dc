import * as z from "zod/mini";
import type { Call } from "../../backends/backend.ts";
import { invalid } from "../../base/failure.ts";
import type { KeyedMutex } from "../../base/keyed-mutex.ts";
import type { MethodOf, ServiceName } from "./protocol.ts";
import { parseVolumeId } from "../volume-id.ts";

/** The call's signal fires when the caller gives up, and its progress is logged. */
export type Handler = (request: unknown, call: Call) => Promise<object>;
export type Service<Name extends ServiceName> = Record<MethodOf<Name>, Handler>;

/** A handler that sees only requests that fit its schema. */
export function handler<Request>(
  schema: z.ZodMiniType<Request>,
  handle: (request: Request, call: Call) => Promise<object | void>,
): Handler {
  return async (request, call) => {
    const parsed = z.safeParse(schema, request);
    if (parsed.success) return (await handle(parsed.data, call)) ?? {};
    const [issue] = parsed.error.issues;
    const field = issue?.path.join(".").replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
    const problem = issue?.code === "invalid_type" ? "is missing" : issue?.message;
    throw invalid(`${field} ${problem}`, "Correct the request.");
  };
}

/** A handler that takes turns with the other calls for its volume. */
export function volumeHandler<Request extends { volumeId: string }>(
  mutex: KeyedMutex,
  schema: z.ZodMiniType<Request>,
  handle: (request: Request, call: Call) => Promise<object | void>,
): Handler {
  return handler(schema, (request, call) =>
    mutex.run(parseVolumeId(request.volumeId).id, call.signal, () => handle(request, call)),
  );
}

export function constant(response: object): Handler {
  return () => Promise.resolve(response);
}
