import { describe, expect, test } from "vitest";
import { placeRule } from "../../src/cluster/placement.ts";
import { buildPV } from "../../src/records/new-pv.ts";
import { cachedCluster } from "../support/cached-cluster.ts";

const ZONE = "topology.cinder.csi.openstack.org/zone";
const [STANDARD, BETA] = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
const [AZ1, AZ2, ANYWHERE] = [{ zone: ["az1"] }, { zone: ["az2"] }, { zone: [] }];
const RACK = { rack: ["a"] };
/** `zone` is the back end's word, which a node that is no machine of it lacks. */
const node = (labels, zone) => ({ name: "worker", systemUuid: "1", labels, zone });

describe("a class's allowedTopologies and a place", () => {
  const check = (topologies, reach, nodes, isPlaceOpen) =>
    placeRule(
      { name: "fast", topologies },
      {
        nodes: () => nodes,
        labelsOf: async ({ zone }) => zone && { zone },
        isPlaceOpen,
        adviceOnOtherNodes: "Set cloud.",
      },
    )("the volume", [reach]);

  test.each([
    ["name the same zone, which has no node yet", [AZ2], AZ2, [], true],
    ["agree in one of the terms", [AZ1, AZ2], AZ2, [node({ zone: "az1" }, "az1")], true],
    ["agree in a zone that has no node yet", [{ zone: ["az1", "az2"] }], AZ2, [node({ zone: "az1" }, "az1")], false],
    ["meet in a node that has no zone label yet", [RACK], AZ1, [node({ rack: "a" }, "az1")], true],
    ["meet in one node of several", [RACK], AZ1, [node({ rack: "a" }), node({ rack: "a" }, "az1")], true],
    ["need no node, as every machine reaches the place", [RACK], ANYWHERE, [], true],
    ["need no node, as the class fixes the place", [RACK], AZ1, [], false],
  ])("%s", async (_, ...terms) => {
    expect(await check(...terms)).toBeUndefined();
  });

  test.each([
    ["name different zones", [AZ2], AZ1, [], /only on nodes with zone=az1, but StorageClass fast allows .* zone=az2/],
    ["meet in no node", [RACK], AZ1, [node({ rack: "a" }, "az2"), node({}, "az1")], /rack=a, and no node has both/],
    ["meet only in a stale label", [AZ1], AZ1, [node({ zone: "az1" }, "az2")], /no node has both/],
    ["have no node to relate them", [RACK], AZ1, [node({}, "az1")], /no such node.*WaitForFirstConsumer/],
    ["are of different clouds", [RACK], ANYWHERE, [node({ rack: "a" })], /\(worker\) are not VMs.*Set cloud/],
    ["are of clouds with a zone of one name", [AZ1], AZ1, [node({ zone: "az1" })], /are not VMs/],
  ])("conflict if they %s", async (_, topologies, reach, nodes, cause) => {
    expect((await check(topologies, reach, nodes, true)).explanation).toMatch(cause);
  });
});

test.each([
  ["kubernetes.io/cinder", { [BETA]: ["az2"], ...RACK }, { [ZONE]: ["az2"], ...RACK }],
  ["kubernetes.io/cinder", { [STANDARD]: ["az1", "az2"], [BETA]: ["az2"] }, { [ZONE]: ["az2"] }],
  ["kubernetes.io/cinder", { [STANDARD]: ["az1"], [BETA]: ["az2"] }, { [STANDARD]: ["az1"], [BETA]: ["az2"] }],
  ["cinder.csi.openstack.org", { [STANDARD]: ["east"] }, { [STANDARD]: ["east"] }],
])("in a class of %s, the term %j means %j", (provisioner, typed, meant) => {
  const allowedTopologies = [
    { matchLabelExpressions: Object.entries(typed).map(([key, values]) => ({ key, values })) },
  ];
  const { topologies } = cachedCluster().add("classes", { name: "old" }, { provisioner, allowedTopologies });
  expect(topologies).toEqual([meant]);
});

test.each([
  [[{ zone: ["az1", "az2"], ...RACK }], [AZ2], ["zone az2, rack a"]],
  [[{ ...AZ1, ...RACK }, AZ2], [AZ2], ["zone az2"]],
  [[AZ2], [ANYWHERE], ["zone az2"]],
  [[RACK], undefined, ["rack a"]],
])("the PV of a class that allows %j, for a volume that %j reach, requires %j", (topologies, affinity, expected) => {
  const volume = { id: "1", name: "v", location: "l", bytes: 2 ** 30, access: { kind: "disk" } };
  const { spec } = buildPV(cachedCluster().cluster.names, "storage", volume, { accessModes: [], topologies, affinity });
  const describeTerm = ({ matchExpressions }) =>
    matchExpressions.map(({ key, values }) => `${key} ${values}`).join(", ");
  expect(spec.nodeAffinity.required.nodeSelectorTerms.map(describeTerm)).toEqual(expected);
});
