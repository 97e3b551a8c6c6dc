// SOAP envelopes to and from plain values.
import { DOMImplementation, DOMParser, type Element, onErrorStopParsing, XMLSerializer } from "@xmldom/xmldom";
import { invalid } from "../../base/failure.ts";

const SOAP = "http://schemas.xmlsoap.org/soap/envelope/";
const XSI = "http://www.w3.org/2001/XMLSchema-instance";
const XMLNS = "http://www.w3.org/2000/xmlns/";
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
  const document = new DOMImplementation().createDocument(SOAP, "soapenv:Envelope");
  const add = (parent: Element, space: string | null, name: string): Element =>
    parent.appendChild(document.createElementNS(space, name)) as Element;

  function fill(element: Element, value: Value, space: string | null): void {
    if (value instanceof Ref) {
      element.setAttribute("type", value.type);
      return fill(element, value.id, space);
    }
    if (typeof value !== "object") {
      if (String(value).search(NOT_IN_XML) >= 0) {
        throw invalid(`the ${element.localName} for ${method} has a control character`, "Remove that character.");
      }
      return void element.appendChild(document.createTextNode(String(value)));
    }
    for (const [name, children = []] of Object.entries(value)) {
      if (name === "$type") element.setAttributeNS(XSI, "xsi:type", String(children));
      else for (const child of [children].flat()) fill(add(element, space, name), child, space);
    }
  }

  const envelope = document.documentElement as Element;
  envelope.setAttributeNS(XMLNS, "xmlns:xsi", XSI);
  envelope.setAttributeNS(XMLNS, "xmlns:xsd", "http://www.w3.org/2001/XMLSchema");
  if (header) fill(add(envelope, SOAP, "soapenv:Header"), header, null);
  fill(add(add(envelope, SOAP, "soapenv:Body"), namespace, method), fields, namespace);
  // A parser reads a bare carriage return as a line feed.
  const text = new XMLSerializer().serializeToString(document).replaceAll("\r", "&#13;");
  return `<?xml version="1.0" encoding="UTF-8"?>${text}`;
}

export interface Message {
  /** The one element in the body: a method, its response, or `Fault`. */
  name: string;
  /** Leaves are text or a `Ref`. An element is an array only if it occurs more than once. */
  fields: Record<string, unknown>;
}

/** `undefined` when the text is not a SOAP envelope. */
export function decodeMessage(text: string): Message | undefined {
  const envelope = parse(text);
  if (envelope?.namespaceURI !== SOAP) return undefined;
  const body = childrenOf(envelope).find(({ localName }) => localName === "Body");
  const [content] = body ? childrenOf(body) : [];
  return content && { name: content.localName ?? "", fields: fieldsOf(content) };
}

function parse(text: string): Element | null {
  try {
    const parser = new DOMParser({ locator: false, onError: onErrorStopParsing });
    return parser.parseFromString(text, "text/xml").documentElement;
  } catch {
    return null;
  }
}

function childrenOf(parent: Element): Element[] {
  const children: Element[] = [];
  for (let node = parent.firstChild; node; node = node.nextSibling) {
    if (node.nodeType === node.ELEMENT_NODE) children.push(node as Element);
  }
  return children;
}

function fieldsOf(parent: Element): Record<string, unknown> {
  const byName = new Map<string, unknown[]>();
  for (const child of childrenOf(parent)) {
    const name = child.localName ?? "";
    const values = byName.get(name) ?? [];
    values.push(valueOf(child));
    byName.set(name, values);
  }
  return Object.fromEntries([...byName].map(([name, values]) => [name, values.length > 1 ? values : values[0]]));
}

function valueOf(element: Element): unknown {
  // A reference has both a plain `type` and an `xsi:type`, and servers differ in the prefix of the latter.
  const [refType, $type] = [element.getAttributeNS(null, "type"), element.getAttributeNS(XSI, "type")];
  const children = childrenOf(element);
  if ($type?.startsWith("ArrayOf")) return children.map(valueOf);
  if (children.length > 0) return { ...fieldsOf(element), ...($type && { $type }) };
  const text = element.textContent ?? "";
  if (refType) return new Ref(refType, text);
  // A fault is often nothing but its type.
  return text === "" && $type && !$type.includes(":") ? { $type } : text;
}
