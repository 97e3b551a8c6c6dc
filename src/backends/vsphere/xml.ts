// SOAP envelopes to and from plain values.
import sax, { type QualifiedTag, type SAXOptions } from "sax";
import { invalid } from "../../base/failure.ts";

const SOAP = "http://schemas.xmlsoap.org/soap/envelope/";
const XSI = "http://www.w3.org/2001/XMLSchema-instance";
const PREFIXES = `xmlns:xsi="${XSI}" xmlns:xsd="http://www.w3.org/2001/XMLSchema" xmlns:soapenv="${SOAP}"`;
/** A parser would read a bare carriage return as a line feed, so that is escaped too. */
const ESCAPES: Readonly<Record<string, string>> = {
  "&": "&amp;",
  "<": "&lt;",
  ">": "&gt;",
  '"': "&quot;",
  "\r": "&#13;",
};
/** A disk's chain of snapshots is the deepest part of any reply, and has at most 255 links. */
const DEEPEST = 500;
/** XML 1.0 has no way to write these, not even as a character reference. */
export const NOT_IN_XML = /[^\t\n\r\x20-\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]/gu;

/** A managed object reference, such as `VirtualMachine` `vm-42`. */
export class Ref {
  readonly type: string;
  readonly id: string;

  constructor(type: string, id: string) {
    this.type = type;
    this.id = id;
  }
}

export type Value = string | number | boolean | Ref | Fields;

/**
 * Child elements. vCenter requires them in its schema's order, which is the order of the keys here. An array is a
 * repeated element, and `$type` is the `xsi:type` attribute.
 */
export interface Fields {
  readonly [element: string]: Value | readonly Value[] | undefined;
}

export function encodeRequest(namespace: string, method: string, fields: Fields, header?: Fields): string {
  function element(name: string, value: Value, attributes = ""): string {
    if (value instanceof Ref) return element(name, value.id, ` type="${escape(value.type)}"`);
    if (typeof value !== "object") {
      if (String(value).search(NOT_IN_XML) < 0) return `<${name}${attributes}>${escape(String(value))}</${name}>`;
      throw invalid(`the ${name} for ${method} has a control character`, "Remove that character.");
    }
    const { $type, ...children } = value;
    const content = Object.entries(children).flatMap(([child, all = []]) =>
      [all].flat().map((one) => element(child, one)),
    );
    return `<${name}${attributes}${$type ? ` xsi:type="${escape(String($type))}"` : ""}>${content.join("")}</${name}>`;
  }

  const head = header ? element("soapenv:Header", header) : "";
  const body = `<soapenv:Body>${element(method, fields, ` xmlns="${namespace}"`)}</soapenv:Body>`;
  return `<?xml version="1.0" encoding="UTF-8"?><soapenv:Envelope ${PREFIXES}>${head}${body}</soapenv:Envelope>`;
}

function escape(text: string): string {
  return text.replace(/[&<>"\r]/g, (character) => ESCAPES[character] ?? character);
}

export interface Message {
  /** The one element in the body: a method, its response, or `Fault`. */
  name: string;
  /** Leaves are text or a `Ref`. An element is an array only if it occurs more than once. */
  fields: Record<string, unknown>;
}

/** An element whose end tag has not been read yet. */
interface OpenElement {
  tag: QualifiedTag;
  text: string;
  children: [name: string, value: unknown][];
}

/**
 * `undefined` when the text is not a SOAP envelope. Each element becomes a plain value as soon as it ends, because a
 * DOM takes about forty times the reply's size in memory.
 */
export function decodeMessage(text: string): Message | undefined {
  const parser = sax.parser(true, { xmlns: true, position: false, strictEntities: true } as SAXOptions);
  const open: OpenElement[] = [];
  let message: Message | undefined;
  parser.onerror = (error) => {
    throw error;
  };
  parser.onopentag = (tag) => {
    if (open.push({ tag: tag as QualifiedTag, text: "", children: [] }) > DEEPEST) throw new Error("nested too deeply");
  };
  parser.ontext = parser.oncdata = (part) => {
    const element = open.at(-1);
    if (element) element.text += part;
  };
  parser.onclosetag = () => {
    const element = open.pop() as OpenElement;
    const isContent = open.length === 2 && open[0]?.tag.uri === SOAP && open[1]?.tag.local === "Body";
    if (isContent) message ??= { name: element.tag.local, fields: fieldsOf(element) };
    else open.at(-1)?.children.push([element.tag.local, valueOf(element)]);
  };
  try {
    parser.write(text).close();
    return message;
  } catch {
    return undefined;
  }
}

function fieldsOf({ children }: OpenElement): Record<string, unknown> {
  const byName = new Map<string, unknown[]>();
  for (const [name, value] of children) {
    const values = byName.get(name) ?? [];
    values.push(value);
    byName.set(name, values);
  }
  return Object.fromEntries([...byName].map(([name, values]) => [name, values.length > 1 ? values : values[0]]));
}

function valueOf(element: OpenElement): unknown {
  // A reference has both a plain `type` and an `xsi:type`, and servers differ in the prefix of the latter.
  const types = Object.values(element.tag.attributes).filter(({ local }) => local === "type");
  const [refType, $type] = ["", XSI].map((space) => copyOf(types.find(({ uri }) => uri === space)?.value ?? ""));
  if ($type?.startsWith("ArrayOf")) return element.children.map(([, value]) => value);
  if (element.children.length > 0) return { ...fieldsOf(element), ...($type && { $type }) };
  const text = copyOf(element.text);
  if (refType) return new Ref(refType, text);
  // A fault is often nothing but its type.
  return text === "" && $type && !$type.includes(":") ? { $type } : text;
}

/** V8 keeps a substring as a pointer into its source, so one cached file name would keep a whole reply in memory. */
function copyOf(text: string): string {
  return text && Buffer.from(text).toString();
}
