// Turns a CreateVolume request's name, sizes and parameters into what a back end takes.
import { checkModes, type BackendType, type ClassConfig } from "../../backends/backend-type.ts";
import type { Owner } from "../../backends/backend.ts";
import { parseClass } from "../../backends/class-config.ts";
import { isSpellingOf, Parameters } from "../../backends/shared/parameters.ts";
import { asFailure, invalid, type Failure } from "../../base/failure.ts";
import { formatQuantity, GIB } from "../../base/quantity.ts";
import { digest } from "../../base/text.ts";
import { isReaderOnly, objectionToMounting, type Capability, type Range } from "../requests.ts";
import { Refusal } from "../transport/status.ts";

const FS_TYPE_PARAMETER = /(^|\/)fstype$/i;
const HIGHEST_UID = 2 ** 32 - 2;
const STORAGE_CLASS_ADVICE = / Parameters cannot be edited.*/;

interface VolumeConfig extends ClassConfig {
  scope: string;
  /** What the node service needs to know of the parameters. */
  context: Record<string, string>;
}

/** `connection` holds the class parameters that the plugin's own configuration stands for. */
export function parseVolumeParameters(
  backendType: BackendType,
  connection: Readonly<Record<string, string>>,
  typed: Readonly<Record<string, string>>,
): VolumeConfig {
  try {
    const parameters = new Parameters(typed);
    for (const name of parameters.names) {
      // Whoever may create a volume must not be able to send the plugin's credentials elsewhere.
      if (isSpellingOf(name, backendType.connectionParameters)) {
        throw invalid(`parameter ${name} cannot be set on a volume`, "Remove it; the plugin has its own endpoint.");
      }
      if (FS_TYPE_PARAMETER.test(name)) {
        throw invalid(`parameter ${name} cannot be set on a volume`, "Use fs_type in the volume's mount options.");
      }
    }
    const scope = parameters.required("scope", "the volume's namespace, since names repeat across namespaces");
    const uid = parameters.integer("uid", 0, HIGHEST_UID);
    const widened = { ...backendType, parameters: [...backendType.parameters, "scope", "uid"] };
    const config = parseClass([widened], { backend: backendType.name, ...typed, ...connection }, "default");
    return { ...config, scope: scope.toLowerCase(), context: uid ? { uid: String(uid) } : {} };
  } catch (error) {
    const failure = asFailure(error);
    throw failure.with({ fix: failure.fix.replace(STORAGE_CLASS_ADVICE, "") });
  }
}

export function isMultiNode({ accessMode }: Capability): boolean {
  return accessMode.mode.startsWith("MULTI_NODE");
}

/** Why the back end's volumes cannot be used in one of these ways, if they cannot. */
export function checkCapabilities(backendType: BackendType, capabilities: readonly Capability[]): Failure | undefined {
  for (const capability of capabilities) {
    const shared = isReaderOnly(capability) ? "ReadOnlyMany" : "ReadWriteMany";
    const unmountable = objectionToMounting(capability, backendType.access);
    if (unmountable) return invalid(unmountable.cause, unmountable.fix);
    if (isMultiNode(capability) && checkModes(backendType, capability.block ? "Block" : "Filesystem", [shared])) {
      return invalid(
        `a disk serves one node at a time, not ${capability.accessMode.mode}`,
        "Use a single-node access mode.",
      );
    }
  }
  return undefined;
}

/** The same name in the same scope always has the same owner, which is how a repeated create finds its volume. */
export function ownerOf(tag: string, scope: string, name: string, ...kind: string[]): Owner {
  const hex = digest(30, tag, scope, name, ...kind);
  // Version 8 is the kind of UUID whose bits an application chooses.
  return { tag, uid: hex.replace(/^(.{8})(.{4})(.{3})(.{3})/, "$1-$2-8$3-8$4-") };
}

/** The size to ask for. It is rounded here, so that a limit is never found broken after the volume is made. */
export function sizeWithin({ requiredBytes, limitBytes }: Range, { sizeUnit: unit }: BackendType): number {
  const most = Math.floor((limitBytes || Number.MAX_SAFE_INTEGER) / unit) * unit;
  const bytes = requiredBytes ? Math.ceil(requiredBytes / unit) * unit : Math.min(GIB, most);
  if (bytes > 0 && bytes <= most) return bytes;
  throw new Refusal(
    "OUT_OF_RANGE",
    `no multiple of ${formatQuantity(unit)} lies between ${requiredBytes} and ${limitBytes || Number.MAX_SAFE_INTEGER} bytes`,
    `Ask for a whole number of ${formatQuantity(unit).slice(1)}B, or widen the range.`,
  );
}
