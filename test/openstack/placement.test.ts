// A volume's zone and type meet its whole request, or nothing is made.
import { test } from "vitest";
import { placeRule } from "../../src/cluster/placement.ts";
import { failureOf, newCall } from "../backends/calls.ts";
import { unique } from "../support/rig.ts";
import { addPrivateType, openBackend, setUp } from "./setup.ts";

const ZONE = "topology.cinder.csi.openstack.org/zone";

/** The part of a request that comes from a class's allowedTopologies, in a cluster that has no node yet. */
function allowing(...zones) {
  const allowed = [{ [ZONE]: zones }];
  return {
    allowed,
    checkPlace: placeRule({ name: "fast", topologies: allowed }, { nodes: () => [], isPlaceOpen: true }),
  };
}

test.concurrent("the zone is one that the type, the class and the nodes all allow", async (context) => {
  const { expect } = context;
  const { project, conf, create } = await setUp(context);
  const [type, vm] = await Promise.all([
    addPrivateType(project, { "RESKEY:availability_zones": "az2" }),
    project.addVm({ name: unique("vm"), host: "host1" }),
  ]);
  const limited = openBackend({ "cloud.conf": conf() }, { type });
  const fixed = openBackend({ "cloud.conf": conf() }, { availability: "az1" });
  for (const [refused, conflict] of [
    [() => limited.create({ nodes: () => [{ systemUuid: vm.id }] }), /in only az2, and the nodes are in az1/],
    [() => limited.create(allowing("az1")), /zone=az2, but .*zone=az1.*offers type .* in only az2/],
    [() => fixed.create(allowing("az2")), /zone az1, which availability names, can be used only/],
    [() => create(allowing("az9")), /allows only nodes with .*zone=az9/],
  ]) {
    expect((await failureOf(refused)).message).toMatch(conflict);
  }
  expect(await project.volumes()).toEqual([]);

  // With this uid, a choice that ignored the type would be az1.
  const owner = { tag: "0a1b2c3d", uid: "00000000-0000-4000-8000-000000000003" };
  const made = await Promise.all([create(allowing("az2")), limited.create({ owner, ...allowing("az1", "az2") })]);
  expect(made.map(({ zone }) => zone)).toEqual(["az2", "az2"]);
});

test.concurrent("a copy is made only if it can have its own class's zone and access mode", async (context) => {
  const { expect } = context;
  const { project, conf, backend, create } = await setUp(context);
  const source = { kind: "volume", ...(await create()) };
  const open = (parameters) => openBackend({ "cloud.conf": conf() }, parameters);
  for (const [refused, conflict] of [
    [() => create({ source, ...allowing("az2") }), /zone az1, where its source is, can be used only/],
    [() => open({ availability: "az2" }).create({ source }), /same availability zone.*only within its zone/],
    [() => create({ source, isShared: true }), /multiattach.*ask for ReadWriteOnce/],
    [() => open({ type: "multiattach" }).create({ source }), /not compatible.*has the source's type/],
  ]) {
    expect((await failureOf(refused)).explanation).toMatch(conflict);
  }
  expect(await project.volumes()).toHaveLength(1);

  const shareable = { kind: "volume", ...(await open({ type: "multiattach" }).create()) };
  const shared = await create({ source: shareable, isShared: true });
  const misfit = (volume, settings, isShared) => backend.describeMisfit(volume, { settings, isShared }, newCall());
  expect(await misfit(shared, { type: "multiattach", zone: "az1" }, true)).toBeUndefined();
  expect(await misfit(source, { zone: "az2" })).toMatch(/is in zone az1, and not in az2/);
  expect(await misfit(source, { type: "fast" })).toMatch(/has type __DEFAULT__, and not fast/);
  expect(await misfit(source, {}, true)).toMatch(/cannot be attached to several servers/);
});
