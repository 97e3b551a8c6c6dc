// Kubelets before 1.26 send the socket's path as each request's :authority, and Node's HTTP/2 server resets a request
// that has a slash there. No option turns that check off, so the value is replaced before the server reads it.
import { Transform } from "node:stream";

const PREFACE_BYTES = 24;
const FRAME_HEADER_BYTES = 9;
const HEADERS_FRAME = 1;
/** Flags that put other bytes ahead of the fields. gRPC's Go client sets neither. */
const PADDED_OR_PRIORITY = 0x28;
/** In HPACK's static table. */
const AUTHORITY_INDEX = 1;
/** Never longer than what it replaces, so the server's header table keeps every entry that the client's does. */
const ONE_LETTER_VALUE = Buffer.from("\x01x");

/** An HPACK integer, which starts in the low `bits` of its first byte. */
function readInteger(bytes: Buffer, start: number, bits: number): { value: number; end: number } {
  const full = 2 ** bits - 1;
  let value = (bytes[start] ?? 0) & full;
  let end = start + 1;
  for (let scale = 1, hasMore = value === full; hasMore; scale *= 128) {
    const byte = bytes[end++] ?? 0;
    value += (byte & 0x7f) * scale;
    hasMore = byte >= 0x80;
  }
  return { value, end };
}

function endOfString(bytes: Buffer, start: number): number {
  const length = readInteger(bytes, start, 7);
  return length.end + length.value;
}

function replaceAuthority(frame: Buffer): Buffer {
  if (frame[3] !== HEADERS_FRAME || frame.readUInt8(4) & PADDED_OR_PRIORITY) return frame;
  for (let at = FRAME_HEADER_BYTES; at < frame.length;) {
    const first = frame.readUInt8(at);
    const isIndexed = first >= 0x80;
    if (isIndexed || first >> 5 === 1) {
      // A reference to a table entry, or a new table size: neither has a value.
      at = readInteger(frame, at, isIndexed ? 7 : 5).end;
      continue;
    }
    const name = readInteger(frame, at, first >= 0x40 ? 6 : 4);
    const valueAt = name.value === 0 ? endOfString(frame, name.end) : name.end;
    at = endOfString(frame, valueAt);
    if (name.value !== AUTHORITY_INDEX || at > frame.length || at - valueAt < ONE_LETTER_VALUE.length) continue;
    const replaced = Buffer.concat([frame.subarray(0, valueAt), ONE_LETTER_VALUE, frame.subarray(at)]);
    replaced.writeUIntBE(replaced.length - FRAME_HEADER_BYTES, 0, 3);
    return replaced;
  }
  return frame;
}

/** Passes on what an HTTP/2 client sends, with a legal :authority. */
export function withLegalAuthority(): Transform {
  let pending = Buffer.alloc(0);
  let isPastPreface = false;
  const nextLength = (): number => {
    if (!isPastPreface) return PREFACE_BYTES;
    return FRAME_HEADER_BYTES + (pending.length < FRAME_HEADER_BYTES ? 0 : pending.readUIntBE(0, 3));
  };
  return new Transform({
    transform(chunk: Buffer, _, done): void {
      pending = Buffer.concat([pending, chunk]);
      for (let length = nextLength(); pending.length >= length; length = nextLength()) {
        const part = pending.subarray(0, length);
        pending = pending.subarray(length);
        this.push(isPastPreface ? replaceAuthority(part) : part);
        isPastPreface = true;
      }
      done();
    },
  });
}
