import { once } from "node:events";
import { createServer, type Server } from "node:http";
import { invalid, messageOf } from "../base/failure.ts";
import type { ListenAddress } from "../config/controller.ts";

export interface Status {
  /** Empty when ready. */
  problems(): readonly string[];
  metrics(): Promise<{ contentType: string; text: string }>;
}

/** Serves the probes and metrics. Liveness depends on nothing outside, since a restart would fix nothing there. */
export async function serveStatus(address: ListenAddress, status: Status): Promise<Server> {
  const server = createServer(async (request, response) => {
    const reply = (code: number, text: string, contentType = "text/plain; charset=utf-8"): void =>
      void response.writeHead(code, { "content-type": contentType }).end(text);
    switch (request.url?.replace(/\/?(\?.*)?$/, "")) {
      case "/healthz":
        return reply(200, "ok\n");
      case "/readyz": {
        const problems = status.problems();
        return problems.length === 0 ? reply(200, "ok\n") : reply(503, `${problems.join("\n")}\n`);
      }
      case "/metrics": {
        const { text, contentType } = await status.metrics();
        return reply(200, text, contentType);
      }
      default:
        return reply(404, "Try /healthz, /readyz or /metrics.\n");
    }
  });
  try {
    await once(server.listen(address), "listening");
  } catch (error) {
    throw invalid(
      `cannot listen on HTTP_ADDRESS: ${messageOf(error)}`,
      "Set HTTP_ADDRESS to a free address of this host.",
    );
  }
  return server;
}
