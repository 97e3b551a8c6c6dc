import type { IncomingMessage } from "node:http";

const decoder = new TextDecoder();

export class BodyTooLarge extends Error {}

/** A reply's body as text. `text` of node:stream/consumers has no limit, and costs a burst of claims more CPU. */
export function readBody(reply: IncomingMessage, mostBytes = Infinity): Promise<string> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let bytes = 0;
    reply
      .on("data", (chunk: Buffer) =>
        (bytes += chunk.length) > mostBytes ? reply.destroy(new BodyTooLarge()) : chunks.push(chunk),
      )
      .on("error", reject)
      .on("end", () => resolve(decoder.decode(Buffer.concat(chunks))));
  });
}
