// The part of CSI v1 and of kubelet's plugin registration that Stowage speaks. Only the service names, the method
// names and the field numbers reach the wire. Fields left out, `secrets` among them, are dropped as they are decoded.
import type { ServiceDefinition } from "@grpc/grpc-js";
import { fromJSON } from "@grpc/proto-loader";

/** A field's number and type. `T[]` repeats, and `map` is from string to string. */
type Fields = Record<string, readonly [number, string]>;
type Method = readonly [request: Fields, response: Fields];

const volumeId = [1, "string"] as const;

const ENUMS = {
  AccessMode: {
    UNKNOWN: 0,
    SINGLE_NODE_WRITER: 1,
    SINGLE_NODE_READER_ONLY: 2,
    MULTI_NODE_READER_ONLY: 3,
    MULTI_NODE_SINGLE_WRITER: 4,
    MULTI_NODE_MULTI_WRITER: 5,
    SINGLE_NODE_SINGLE_WRITER: 6,
    SINGLE_NODE_MULTI_WRITER: 7,
  },
  PluginService: { UNKNOWN: 0, CONTROLLER_SERVICE: 1 },
  Expansion: { UNKNOWN: 0, ONLINE: 1 },
  ControllerCall: {
    UNKNOWN: 0,
    CREATE_DELETE_VOLUME: 1,
    PUBLISH_UNPUBLISH_VOLUME: 2,
    LIST_VOLUMES: 3,
    CREATE_DELETE_SNAPSHOT: 5,
    LIST_SNAPSHOTS: 6,
    CLONE_VOLUME: 7,
    EXPAND_VOLUME: 9,
  },
  NodeCall: {
    UNKNOWN: 0,
    STAGE_UNSTAGE_VOLUME: 1,
    GET_VOLUME_STATS: 2,
    EXPAND_VOLUME: 3,
    VOLUME_CONDITION: 4,
    SINGLE_NODE_MULTI_WRITER: 5,
    GET_VOLUME_HEALTH: 7,
  },
  HealthStatus: { UNKNOWN: 0, INACCESSIBLE: 2 },
  Unit: { UNKNOWN: 0, BYTES: 1, INODES: 2 },
};

const MESSAGES: Record<string, Fields> = {
  Empty: {},
  Flag: { value: [1, "bool"] },
  PluginServiceOf: { type: [1, "PluginService"] },
  ExpansionOf: { type: [1, "Expansion"] },
  PluginCapability: { service: [1, "PluginServiceOf"], volumeExpansion: [2, "ExpansionOf"] },
  ControllerCallOf: { type: [1, "ControllerCall"] },
  ControllerCapability: { rpc: [1, "ControllerCallOf"] },
  NodeCallOf: { type: [1, "NodeCall"] },
  NodeCapability: { rpc: [1, "NodeCallOf"] },
  AccessModeOf: { mode: [1, "AccessMode"] },
  MountAccess: { fsType: [1, "string"], mountFlags: [2, "string[]"] },
  Capability: { block: [1, "Empty"], mount: [2, "MountAccess"], accessMode: [3, "AccessModeOf"] },
  Range: { requiredBytes: [1, "int64"], limitBytes: [2, "int64"] },
  Volume: {
    capacityBytes: [1, "int64"],
    volumeId: [2, "string"],
    volumeContext: [3, "map"],
    contentSource: [4, "ContentSource"],
  },
  SnapshotSource: { snapshotId: [1, "string"] },
  VolumeSource: { volumeId },
  ContentSource: { snapshot: [1, "SnapshotSource"], volume: [2, "VolumeSource"] },
  Topology: { segments: [1, "map"] },
  TopologyRequirement: { requisite: [1, "Topology[]"] },
  Timestamp: { seconds: [1, "int64"] },
  Snapshot: {
    sizeBytes: [1, "int64"],
    snapshotId: [2, "string"],
    sourceVolumeId: [3, "string"],
    creationTime: [4, "Timestamp"],
    readyToUse: [5, "bool"],
  },
  SnapshotEntry: { snapshot: [1, "Snapshot"] },
  Entry: { volume: [1, "Volume"] },
  Confirmed: { volumeContext: [1, "map"], volumeCapabilities: [2, "Capability[]"], parameters: [3, "map"] },
  Condition: { abnormal: [1, "bool"], message: [2, "string"] },
  HealthEntry: { status: [1, "HealthStatus"], reason: [2, "string"], message: [3, "string"] },
  Health: { volumeId, healthStatuses: [2, "HealthEntry[]"] },
  Usage: { available: [1, "int64"], total: [2, "int64"], used: [3, "int64"], unit: [4, "Unit"] },
};

const IDENTITY = {
  GetPluginInfo: [{}, { name: [1, "string"], vendorVersion: [2, "string"] }],
  GetPluginCapabilities: [{}, { capabilities: [1, "PluginCapability[]"] }],
  Probe: [{}, { ready: [1, "Flag"] }],
} satisfies Record<string, Method>;

const CONTROLLER = {
  ControllerGetCapabilities: [{}, { capabilities: [1, "ControllerCapability[]"] }],
  CreateVolume: [
    {
      name: [1, "string"],
      capacityRange: [2, "Range"],
      volumeCapabilities: [3, "Capability[]"],
      parameters: [4, "map"],
      volumeContentSource: [6, "ContentSource"],
      accessibilityRequirements: [7, "TopologyRequirement"],
    },
    { volume: [1, "Volume"] },
  ],
  DeleteVolume: [{ volumeId }, {}],
  ControllerPublishVolume: [
    { volumeId, nodeId: [2, "string"], volumeCapability: [3, "Capability"] },
    { publishContext: [1, "map"] },
  ],
  ControllerUnpublishVolume: [{ volumeId, nodeId: [2, "string"] }, {}],
  ValidateVolumeCapabilities: [
    { volumeId, volumeContext: [2, "map"], volumeCapabilities: [3, "Capability[]"], parameters: [4, "map"] },
    { confirmed: [1, "Confirmed"], message: [2, "string"] },
  ],
  ListVolumes: [
    { maxEntries: [1, "int32"], startingToken: [2, "string"] },
    { entries: [1, "Entry[]"], nextToken: [2, "string"] },
  ],
  CreateSnapshot: [
    { sourceVolumeId: [1, "string"], name: [2, "string"], parameters: [4, "map"] },
    { snapshot: [1, "Snapshot"] },
  ],
  DeleteSnapshot: [{ snapshotId: [1, "string"] }, {}],
  ListSnapshots: [
    {
      maxEntries: [1, "int32"],
      startingToken: [2, "string"],
      sourceVolumeId: [3, "string"],
      snapshotId: [4, "string"],
    },
    { entries: [1, "SnapshotEntry[]"], nextToken: [2, "string"] },
  ],
  ControllerExpandVolume: [
    { volumeId, capacityRange: [2, "Range"] },
    { capacityBytes: [1, "int64"], nodeExpansionRequired: [2, "bool"] },
  ],
} satisfies Record<string, Method>;

const NODE = {
  NodeGetCapabilities: [{}, { capabilities: [1, "NodeCapability[]"] }],
  NodeGetInfo: [{}, { nodeId: [1, "string"], maxVolumesPerNode: [2, "int64"] }],
  NodeStageVolume: [
    {
      volumeId,
      publishContext: [2, "map"],
      stagingTargetPath: [3, "string"],
      volumeCapability: [4, "Capability"],
      volumeContext: [6, "map"],
    },
    {},
  ],
  NodeUnstageVolume: [{ volumeId, stagingTargetPath: [2, "string"] }, {}],
  NodePublishVolume: [
    {
      volumeId,
      publishContext: [2, "map"],
      stagingTargetPath: [3, "string"],
      targetPath: [4, "string"],
      volumeCapability: [5, "Capability"],
      readonly: [6, "bool"],
      volumeContext: [8, "map"],
    },
    {},
  ],
  NodeUnpublishVolume: [{ volumeId, targetPath: [2, "string"] }, {}],
  NodeGetVolumeStats: [
    { volumeId, volumePath: [2, "string"] },
    { usage: [1, "Usage[]"], volumeCondition: [2, "Condition"] },
  ],
  NodeGetVolumeHealth: [
    { volumeId, volumePublishPath: [2, "string"], stagingTargetPath: [3, "string"] },
    { volumeHealth: [1, "Health"] },
  ],
  NodeExpandVolume: [
    { volumeId, volumePath: [2, "string"], capacityRange: [3, "Range"] },
    { capacityBytes: [1, "int64"] },
  ],
} satisfies Record<string, Method>;

const REGISTRATION = {
  GetInfo: [{}, { type: [1, "string"], name: [2, "string"], endpoint: [3, "string"], versions: [4, "string[]"] }],
  NotifyRegistrationStatus: [{ registered: [1, "bool"], error: [2, "string"] }, {}],
} satisfies Record<string, Method>;

const SERVICES = {
  "csi.v1.Identity": IDENTITY,
  "csi.v1.Controller": CONTROLLER,
  "csi.v1.Node": NODE,
  "pluginregistration.Registration": REGISTRATION,
};

export type ServiceName = keyof typeof SERVICES;
export type MethodOf<Name extends ServiceName> = keyof (typeof SERVICES)[Name];

function mapValues<T, R>(record: Record<string, T>, change: (value: T, key: string) => R): Record<string, R> {
  return Object.fromEntries(Object.entries(record).map(([key, value]) => [key, change(value, key)]));
}

function describeMessage(fields: Fields): { fields: Record<string, { id: number; type: string }> } {
  return {
    fields: mapValues(fields, ([id, type]) => {
      if (type === "map") return { id, keyType: "string", type: "string" };
      return type.endsWith("[]") ? { id, rule: "repeated", type: type.slice(0, -2) } : { id, type };
    }),
  };
}

export function serviceDefinition(name: ServiceName): ServiceDefinition {
  const methods: Record<string, Method> = SERVICES[name];
  const bodies = Object.entries(methods).flatMap(([method, [request, response]]) => [
    [`${method}Request`, request],
    [`${method}Response`, response],
  ]);
  const nested = {
    ...mapValues(ENUMS, (values) => ({ values })),
    ...mapValues<Fields, object>({ ...MESSAGES, ...Object.fromEntries(bodies) }, describeMessage),
    Service: {
      methods: mapValues(methods, (_, method) => ({
        requestType: `${method}Request`,
        responseType: `${method}Response`,
        comment: "",
      })),
    },
  };
  const loaded = fromJSON({ nested }, { longs: Number, enums: String, arrays: true, objects: true });
  return mapValues(loaded.Service as ServiceDefinition, (method, key) => ({ ...method, path: `/${name}/${key}` }));
}
