// Holds a request to VMware's schema, as vCenter does and its simulator does not. The schema is read from the Go types
// that VMware generates from its WSDL: their fields are its elements, in order.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { DOMParser } from "@xmldom/xmldom";
import { installVcsim } from "./vcsim.ts";

const XSI = "http://www.w3.org/2001/XMLSchema-instance";
const LEXICAL = {
  string: /^/,
  bool: /^(true|false)$/,
  int32: /^-?\d{1,10}$/,
  int64: /^-?\d{1,19}$/,
};
/** Elements that the WSDL calls strings, but for which vCenter takes only an enumeration's values. */
const ENUMERATED = {
  diskMode: "VirtualDiskMode",
  provisioningType: "BaseConfigInfoDiskFileBackingInfoProvisioningType",
};

let loading;

/** Resolves with a function from a request's text and SOAPAction to what is wrong with it, as a list of sentences. */
export function loadSchema() {
  return (loading ??= installVcsim().then((folder) => {
    const source = ["vim25", "pbm"].map((api) => readFileSync(join(folder, `${api}.go`), "utf8")).join("\n");
    const types = readTypes(source.replace(/^\s*\/\/.*\n/gm, ""));
    return (text, action) => {
      const document = new DOMParser().parseFromString(text, "text/xml");
      const [request] = childrenOf(document.getElementsByTagNameNS("*", "Body")[0]);
      const [namespace, version] = action.replaceAll('"', "").split("/");
      const type = types.aliases.get(request.localName);
      if (!type) return [`there is no method ${request.localName}`];
      return [...problemsOf({ ...types, namespace, version }, request, type)];
    };
  }));
}

function readTypes(source) {
  const aliases = new Map([...source.matchAll(/^type (\w+) (\w+RequestType)$/gm)].map(([, name, to]) => [name, to]));
  const structs = new Map([...source.matchAll(/^type (\w+) struct \{\n([^}]*)\}/gm)].map(([, name, is]) => [name, is]));
  const enums = new Map();
  for (const [, name, value] of source.matchAll(/^\t\w+ += (\w+)\("(.*)"\)$/gm)) {
    enums.set(name, [...(enums.get(name) ?? []), value]);
  }
  const baseOf = (type) => /^\t(?:types\.)?(\w+)$/m.exec(structs.get(type) ?? "")?.[1];
  const lineage = (type) => (structs.has(type) ? [...lineage(baseOf(type)), type] : []);
  const FIELD = /^\t\w+ +(\[\]|\*)?(?:types\.)?([\w.]+) +`xml:"(\w+)([^"]*)"(?:.* vim:"([\d.]+)")?/gm;
  const readElements = (type) =>
    lineage(type)
      .flatMap((ancestor) => [...structs.get(ancestor).matchAll(FIELD)])
      .map(([, shape, goType, name, options, since]) => ({
        name,
        since,
        // `BaseX` is Go's interface for X and its subtypes.
        type: ENUMERATED[name] ?? (options.includes("typeattr") ? goType.replace(/^Base/, "") : goType),
        isRepeated: shape === "[]",
        isRequired: shape !== "*" && !options.includes("omitempty"),
      }));
  const elements = {};
  const elementsOf = (type) => (elements[type] ??= readElements(type));
  return { aliases, structs, enums, lineage, elementsOf };
}

const childrenOf = (element) => [...element.childNodes].filter(({ nodeType }) => nodeType === 1);

function* problemsOf(schema, element, declared, path = element.localName) {
  const children = childrenOf(element);
  const text = element.textContent;
  if (element.namespaceURI !== schema.namespace) yield `${path} is not in the namespace ${schema.namespace}`;
  if (declared === "ManagedObjectReference") {
    if (!element.getAttributeNS(null, "type") || !text || children.length > 0) yield `${path} is not a reference`;
    return;
  }
  if (!schema.structs.has(declared)) {
    const fits = schema.enums.get(declared)?.includes(text) ?? LEXICAL[declared]?.test(text);
    if (!fits || children.length > 0) yield `${path} is not a valid ${declared}`;
    return;
  }

  const type = element.getAttributeNS(XSI, "type") ?? declared;
  if (!schema.lineage(type).includes(declared)) return yield `${path} has type ${type}, which is no ${declared}`;
  if (children.length === 0 && text) return yield `${path} is text, not a ${type}`;
  for (const { name, type: childType, isRepeated, isRequired, since } of schema.elementsOf(type)) {
    let count = 0;
    while (children[0]?.localName === name && (isRepeated || count === 0)) {
      count++;
      if (since?.localeCompare(schema.version, "en", { numeric: true }) > 0) yield `${path}.${name} needs API ${since}`;
      yield* problemsOf(schema, children.shift(), childType, `${path}.${name}`);
    }
    if (isRequired && count === 0) yield `${path} lacks ${name} in its place`;
  }
  if (children.length > 0) yield `${path}.${children[0].localName} is unknown to ${type}, or out of order`;
}
