import type { Socket } from "node:net";
import { Duplex, pipeline } from "node:stream";
import { finished } from "node:stream/promises";
import { promisify } from "node:util";
import { Server, ServerCredentials, status, type handleUnaryCall } from "@grpc/grpc-js";
import { withoutRepeats } from "../../backends/shared/progress.ts";
import { asFailure, Failure } from "../../base/failure.ts";
import type { Logger } from "../../base/log.ts";
import { excerpt } from "../../base/text.ts";
import { withLegalAuthority } from "./authority.ts";
import type { Handler, Service } from "./handlers.ts";
import { serviceDefinition, type ServiceName } from "./protocol.ts";
import { holdSocket } from "./socket.ts";
import { statusOf } from "./status.ts";

type Services = { [Name in ServiceName]?: Service<Name> };

/** Calls that orchestrators make on a timer. */
const ROUTINE = /Get|Probe|List|Validate/;

/** Every call passes through here. Of a request, only the volume's id or name is ever logged. */
function wrap(method: string, handle: Handler, parent: Logger): handleUnaryCall<Record<string, unknown>, object> {
  return (call, reply) => {
    const volume = call.request.volumeId ?? call.request.name;
    const log = parent.child({ method, volume: typeof volume === "string" ? excerpt(volume, 128) : undefined });
    const started = performance.now();
    const elapsed = (): number => Math.round(performance.now() - started);
    const cancelled = new AbortController();
    call.once("cancelled", () =>
      cancelled.abort(new Failure("Timeout", "the caller gave up", { fix: "Repeat the call.", outcome: "unknown" })),
    );
    const progress = (message: string): void => log.info(message);
    handle(call.request, withoutRepeats({ signal: cancelled.signal, progress })).then(
      (response) => {
        log[ROUTINE.test(method) ? "debug" : "info"]({ ms: elapsed() }, "done");
        reply(null, response);
      },
      (error: unknown) => {
        const failure = asFailure(
          cancelled.signal.aborted && !(error instanceof Failure) ? cancelled.signal.reason : error,
        );
        const code = statusOf(failure);
        log.warn({ ms: elapsed(), status: status[code] }, failure.explanation);
        reply({ code, details: failure.explanation });
      },
    );
  };
}

/** Resolves, once it listens, with a function that lets the calls in flight finish and then stops. */
export async function serve(
  socket: string,
  services: Services,
  log: Logger,
  onConnection?: () => void,
): Promise<() => Promise<void>> {
  const server = new Server();
  // Calls, and the connections that still have to carry their replies. From Node 24, closing an HTTP/2 server marks
  // its sessions as closed at once, and gRPC's own shutdown then waits for neither.
  const inFlight = new Set<Promise<unknown>>();
  const count = <T>(work: Promise<T>): Promise<T> => {
    const ending = work.finally(() => inFlight.delete(ending));
    inFlight.add(ending);
    return ending;
  };
  const counted =
    (handle: Handler): Handler =>
    (request, call) =>
      count(handle(request, call));
  for (const [name, handlers] of Object.entries(services)) {
    const wrapped = Object.entries(handlers).map(([method, handle]) => [method, wrap(method, counted(handle), log)]);
    server.addService(serviceDefinition(name as ServiceName), Object.fromEntries(wrapped));
  }
  const injector = server.createConnectionInjector(ServerCredentials.createInsecure());
  let isStopping = false;
  const accept = (connection: Socket): void => {
    if (isStopping) return void connection.destroy();
    onConnection?.();
    // Once our side is written out, the client's is not waited for: it may keep it open for good.
    const close = (): void => void connection.destroy();
    count(finished(connection, { readable: false })).then(close, close);
    const readable = pipeline(connection, withLegalAuthority(), () => {});
    injector.injectConnection(Duplex.from({ readable, writable: connection }));
  };
  const release = await holdSocket(socket, accept);
  return async () => {
    isStopping = true;
    await Promise.all([release(), promisify(server.tryShutdown.bind(server))()]);
    await Promise.allSettled(inFlight);
  };
}
