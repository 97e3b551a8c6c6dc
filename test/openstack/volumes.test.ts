// What Cinder does to creates, lists, expansions and deletes, beyond what every back end must cope with.
import { describe, test } from "vitest";
import { GIB } from "../../src/base/quantity.ts";
import { failureOf, newCall, newOwner } from "../backends/calls.ts";
import { PATIENCE } from "../support/openstack/servers.ts";
import { PAGE_SIZE } from "../support/openstack/settings.ts";
import { sleep, until } from "../support/wait.ts";
import { changesSeenBy, disturbNext, is, jsonAnswer, openBackend, setUp } from "./setup.ts";

const statuses = async (project) => (await project.volumes()).map(({ status }) => status);

describe.concurrent("creating", () => {
  test("passes on the type and the zone, and names one that does not exist", async (context) => {
    const { project, conf, create } = await setUp(context, { parameters: { Type: "fast", AVAILABILITY: "az2" } });
    const { id } = await create({ claim: "data 😀" });
    context.expect(await project.volume(id)).toMatchObject({
      volume_type: "fast",
      availability_zone: "az2",
      metadata: { "csi.storage.k8s.io/pvc/namespace": "shop", "csi.storage.k8s.io/pvc/name": "data __" },
    });
    for (const [parameters, subject, fix] of [
      [{ type: "slow" }, "volume type", /class's type/],
      [{ availability: "az9" }, "zone", /class's availability/],
    ]) {
      const wrong = openBackend({ "cloud.conf": conf() }, parameters);
      context.expect((await failureOf(wrong.create())).fix).toMatch(fix);
      const checks = await wrong.backend.check(wrong.settings, newCall());
      context.expect(checks.filter(({ ok }) => !ok)).toMatchObject([{ subject }]);
    }
  });

  test("tells a driver's failure from a lack of room, and leaves no volume in error", async (context) => {
    const { project, create } = await setUp(context);
    await project.setQuota({ gigabytes: -1 });
    context
      .expect(await failureOf(create({ bytes: 200_000 * GIB })))
      .toMatchObject({ code: "NoSpace", outcome: "known" });
    project.fault("create", "fail");
    const failure = await failureOf(create());
    context.expect(failure).toMatchObject({ code: "Refused", outcome: "known" });
    context.expect(failure.message).toMatch(/create the volume: create volume from backend storage: Driver failed/);
    context.expect(await project.volumes()).toEqual([]);
  });

  test("clears away a failed create that it did not see end, but no volume that failed later", async (context) => {
    const { project, proxy, backend, create } = await setUp(context);
    const [owner, filled] = [newOwner(), await create()];
    project.fault("create", "fail");
    disturbNext(proxy, "create", { drop: "after" });
    await failureOf(create({ owner }));
    context.expect(await backend.volumes.find(owner, newCall({ earlier: undefined }))).toEqual([]);
    context.expect(await statuses(project)).toEqual(["error", "available"]);
    context.expect(await backend.volumes.find(owner, newCall())).toEqual([]);
    context.expect(await statuses(project)).toEqual(["available"]);

    await project.resetStatus(filled.id, { status: "error" });
    context.expect((await failureOf(backend.volumes.find(filled.owner, newCall()))).message).toMatch(/may hold data/);
    context.expect(await statuses(project)).toEqual(["error"]);
  });

  test("does not write off a new volume that Cinder fails to show at first", async (context) => {
    const { proxy, backend, create } = await setUp(context);
    const owner = newOwner();
    disturbNext(proxy, "read", jsonAnswer({ itemNotFound: { code: 404, message: "could not be found" } }, 404));
    context.expect((await failureOf(create({ owner }))).outcome).toBe("unknown");
    context.expect(await backend.volumes.find(owner, newCall())).toHaveLength(1);
  });

  test("shows use against limit when a quota refuses", async (context) => {
    const { project, backend, settings, create, expand } = await setUp(context);
    await project.setQuota({ volumes: 1, gigabytes: 5 });
    const volume = await create({ bytes: 2 * GIB });
    for (const refused of [() => create(), () => expand(volume, 6 * GIB)]) {
      const failure = await failureOf(refused);
      context.expect(failure).toMatchObject({ code: "NoSpace", outcome: "known" });
      context.expect(failure.message).toContain("the project uses 1 of 1 volumes and 2 of 5 GiB");
    }
    context.expect((await backend.check(settings, newCall())).at(-1)).toMatchObject({ subject: "quota", ok: false });
  });

  test("makes no volume for several nodes of a type that cannot be shared", async (context) => {
    const { proxy, create } = await setUp(context);
    context.expect((await failureOf(create({ isShared: true }))).fix).toMatch(/multiattach/);
    context.expect(changesSeenBy(proxy)).toEqual([]);
  });

  test("goes by each volume's own mark, whatever a filter lets through or a person renames", async (context) => {
    const { project, proxy, backend, create, remove } = await setUp(context);
    const mine = await create();
    const { name, metadata } = await project.volume(mine.id);
    await Promise.all([
      project.plant({ name }),
      project.plant({ name, metadata: { ...metadata, src_backup_id: "1" } }),
    ]);
    await project.member.volume("PUT", `/volumes/${mine.id}`, { volume: { name: "the database" } });
    disturbNext(proxy, "list", jsonAnswer(await project.member.volume("GET", "/volumes/detail")));
    context.expect(await backend.volumes.find(mine.owner, newCall())).toMatchObject([{ id: mine.id }]);
    await remove(mine);
    context.expect(await project.volumes()).toMatchObject([{ name }, { name }]);
  });
});

test("polls and finds many volumes with one list, and reads a list to its last page", async (context) => {
  const { project, proxy, backend, create } = await setUp(context);
  const [count, proceed] = [PAGE_SIZE + 3, project.fault("create", "hang")];
  const begun = [];
  while (begun.length < count) {
    begun.push(create());
    // A few requests at a time, as the limiter would have it.
    await until("Cinder to accept them", () => project.history.length > begun.length - 4);
  }
  const creates = Promise.all(begun);
  await until("every create", () => project.history.length === count, PATIENCE);
  await sleep(1_000);
  proxy.calls.length = 0;
  await until("some polls", () => proxy.calls.filter(is("list")).length >= 6, PATIENCE);
  context.expect(proxy.calls.filter(is("read")).length).toBeLessThan(count / 2);
  proceed();
  const ids = (await creates).map(({ id }) => id);

  const owners = [...(await creates).map(({ owner }) => owner), newOwner()];
  proxy.calls.length = 0;
  const found = await Promise.all(owners.map((owner) => backend.volumes.find(owner, newCall())));
  context.expect(found.map((volumes) => volumes.map(({ id }) => id))).toEqual([...ids.map((id) => [id]), []]);
  context.expect(proxy.calls).toHaveLength(2);

  // The last volume of the first page is deleted before the second page is asked for.
  let deleted;
  const restore = proxy.intercept(({ query }) => {
    if (deleted || !query.has("marker")) return undefined;
    deleted = query.get("marker");
    return { before: () => project.removeBehindBack(deleted) };
  });
  const { items } = await backend.volumes.list(newCall());
  context.expect(items.map(({ id }) => id).toSorted()).toEqual(ids.filter((id) => id !== deleted).toSorted());
  context.expect(items).toHaveLength(count - 1);
  restore();

  const page = await project.member.volume("GET", "/volumes/detail");
  disturbNext(proxy, "list", jsonAnswer({ volumes: [{ id: "odd", size: "large" }, page.volumes[0]] }));
  context.expect(await backend.volumes.list(newCall())).toMatchObject({ items: [{}], unreadable: [{ id: "odd" }] });
  proxy.intercept((call) => is("list")(call) && jsonAnswer(page));
  context.expect((await failureOf(backend.volumes.list(newCall()))).message).toMatch(/circle/);
});

describe.concurrent("growing", () => {
  test("notices that Cinder found no room, and names the command for a volume that broke", async (context) => {
    const { project, create, expand } = await setUp(context);
    const [volume] = await Promise.all([create(), project.setQuota({ gigabytes: -1 })]);
    context.expect(await failureOf(expand(volume, 200_000 * GIB))).toMatchObject({ code: "NoSpace" });

    const repair = project.fault("extend", "fail");
    for (let tries = 0; tries < 2; tries++) {
      const { message, fix } = await failureOf(expand(volume, 2 * GIB));
      context.expect(message).toMatch(/error_extending: .*Driver failed to extend/);
      context.expect(fix).toContain(`openstack volume set --state available ${volume.id}`);
    }
    repair();
    await project.resetStatus(volume.id, { status: "available" });
    context.expect((await expand(volume, 2 * GIB)).bytes).toBe(2 * GIB);
  });
});

describe.concurrent("a volume in use", () => {
  async function stageInUse(context) {
    const staged = await setUp(context);
    const [volume, vm] = await Promise.all([staged.create(), staged.project.addVm()]);
    await staged.attach(volume, vm);
    return { ...staged, volume, vm };
  }

  test("on a file share is grown only once it is detached, and cloned only once in vain", async (context) => {
    const { expect } = context;
    const { project, proxy, create, expand, detach, volume, vm } = await stageInUse(context);
    // Cinder's own answer to a member, with the protocol that its NFS driver gives.
    const path = `/attachments/${(await project.volume(volume.id)).attachments[0].attachment_id}`;
    const shown = await project.member.volume("GET", path);
    expect(shown.attachment.connection_info.driver_volume_type).toBe("local");
    shown.attachment.connection_info.driver_volume_type = "nfs";
    const restore = proxy.intercept((call) => call.path.endsWith(path) && jsonAnswer(shown));
    expect((await failureOf(expand(volume, 2 * GIB))).explanation).toMatch(/file shares.*Stop the pods/);
    expect(proxy.calls.filter(is("expand"))).toEqual([]);

    const [repair, source] = [project.fault("create", "fail"), { kind: "volume", ...volume }];
    for (const _ of [1, 2]) expect((await failureOf(create({ source }))).fix).toMatch(/Stop the pods/);
    expect(proxy.calls.filter(is("create"))).toHaveLength(2);
    repair();
    restore();
    await detach(volume, vm);
    await create({ source });
    expect((await expand(volume, 2 * GIB)).bytes).toBe(2 * GIB);
  });

  test("is not broken a second time, and a refusal to grow it says to stop its pods", async (context) => {
    const { expect } = context;
    const { project, proxy, conf, expand, detach, volume, vm } = await stageInUse(context);
    const message = "Policy doesn't allow volume:extend_attached_volume to be performed.";
    disturbNext(proxy, "expand", jsonAnswer({ forbidden: { code: 403, message } }, 403));
    expect((await failureOf(expand(volume, 2 * GIB))).explanation).toMatch(/policy.*Stop the pods/);
    await project.setQuota({ gigabytes: -1 });
    expect((await failureOf(expand(volume, 200_000 * GIB))).fix).toMatch(/pods stopped/);

    const repair = project.fault("extend", "fail");
    expect((await failureOf(expand(volume, 2 * GIB))).fix).toContain("--state in-use");
    await project.resetStatus(volume.id, { status: "in-use" });
    const successor = openBackend({ "cloud.conf": conf() });
    expect((await failureOf(successor.expand(volume, 2 * GIB))).explanation).toMatch(/failed to grow it before/);
    repair();
    await detach(volume, vm);
    expect((await successor.expand(volume, 2 * GIB)).bytes).toBe(2 * GIB);
  });
});

describe.concurrent("deleting", () => {
  test("names the snapshots in the way, and destroys none", async (context) => {
    const { project, create, remove } = await setUp(context);
    const volume = await create();
    const { snapshot } = await project.member.volume("POST", "/snapshots", {
      snapshot: { volume_id: volume.id, name: "nightly" },
    });
    const failure = await failureOf(remove(volume));
    context
      .expect([failure.code, failure.message])
      .toEqual(["InUse", context.expect.stringContaining(`nightly (${snapshot.id})`)]);
    context.expect((await project.member.volume("GET", "/snapshots")).snapshots).toHaveLength(1);
    context.expect(await statuses(project)).toEqual(["available"]);
  });

  test("names the command for a delete that failed, and finishes once it has been run", async (context) => {
    const { project, create, remove } = await setUp(context);
    const [volume, repair] = [await create(), project.fault("delete", "fail")];
    for (let tries = 0; tries < 2; tries++) {
      context
        .expect((await failureOf(remove(volume))).fix)
        .toContain(`openstack volume set --state error ${volume.id}`);
    }
    repair();
    await project.resetStatus(volume.id, { status: "error" });
    await remove(volume);
    context.expect(await project.volumes()).toEqual([]);
  });

  test("takes a proxy's 404 for no proof that a volume is gone", async (context) => {
    const { proxy, create, remove } = await setUp(context);
    const volume = await create();
    disturbNext(proxy, "read", { answer: { status: 404, type: "text/html", text: "<h1>Not Found</h1>" } });
    context.expect((await failureOf(remove(volume))).code).toBe("BadReply");
  });
});
