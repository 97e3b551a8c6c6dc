import { randomUUID } from "node:crypto";
import { API, flag, json, link, listOf, notFound, showAttachment, showDisk, showDomain, showVm } from "./wire.ts";

/** `/disks/:id` as a pattern for the whole path. */
export function patternOf(route) {
  return new RegExp(`^${route.replaceAll(":id", "([^/]+)")}$`);
}

export function createRouter(engine, disks, attachments) {
  const found = (thing) => {
    if (!thing) throw notFound();
    return thing;
  };
  const domain = (id) => found(engine.domains.find((one) => one.id === id));
  const attachment = (vmId, diskId) => showAttachment(diskId, vmId, attachments.get(vmId, diskId));
  const attachmentsOf = (vmId) => {
    const held = [...disks.all.values()].filter((disk) => disk.attachments.has(vmId));
    return listOf(
      "disk_attachment",
      held.map(({ id }) => attachment(vmId, id)),
    );
  };
  const visible = ({ isFiltered }, disk) => !(isFiltered && disk.hidden);
  const listDisks = (isWanted) => {
    const shown = [...disks.all.values()].filter(isWanted).map((disk) => showDisk(disk));
    return json(200, listOf("disk", shown));
  };

  const routes = {
    "GET /": () => {
      const [major, minor, build] = engine.version.split(".");
      const version = { major, minor, build, revision: "0", full_version: `${engine.version}-1.el8` };
      return json(200, { product_info: { name: "oVirt Engine", version }, time: Date.now() + engine.skewMs });
    },
    "GET /storagedomains": () =>
      json(
        200,
        listOf(
          "storage_domain",
          engine.domains.map((one) => showDomain(one)),
        ),
      ),
    "GET /storagedomains/:id": (_, id) => json(200, showDomain(domain(id))),
    "GET /datacenters/:id/storagedomains/:id": (_, dataCenterId, id) => {
      found(domain(id).dataCenterId === dataCenterId);
      return json(200, showDomain(domain(id), { withStatus: true }));
    },
    "GET /diskprofiles": () => {
      const shown = engine.domains.flatMap(({ id, profiles }) =>
        profiles.map((one) => ({
          ...link("diskprofiles", one.id),
          ...one,
          storage_domain: link("storagedomains", id),
        })),
      );
      return json(200, listOf("disk_profile", shown));
    },

    "GET /disks": (request) => listDisks((disk) => visible(request, disk) && matches(disk, request.query)),
    "GET /storagedomains/:id/disks": (request, id) =>
      listDisks((disk) => visible(request, disk) && disk.domainId === domain(id).id),
    "POST /disks": ({ body }) => json(202, { ...showDisk(disks.create(body)), creation_status: "pending" }),
    "GET /disks/:id": (request, id) => {
      found(visible(request, disks.get(id)));
      return json(200, showDisk(disks.get(id), flag(request.headers["all-content"]) && !request.isFiltered));
    },
    "PUT /disks/:id": ({ body }, id) => {
      const disk = disks.get(id);
      disks.update(disk, body);
      return json(200, showDisk(disk));
    },
    "POST /disks/:id/copy": ({ body }, id) => {
      try {
        disks.copy(disks.get(id), body);
        return json(200, { status: "complete", job: link("jobs", randomUUID()) });
      } catch (error) {
        // An action wraps its fault.
        if (!error.reply?.text) throw error;
        return json(error.reply.status, { status: "failed", fault: JSON.parse(error.reply.text) });
      }
    },
    "DELETE /disks/:id": (request, id) => {
      found(visible(request, disks.get(id)));
      disks.remove(disks.get(id));
      return json(200, { status: "complete", job: link("jobs", randomUUID()) });
    },

    "GET /clusters/:id": (_, id) => json(200, { ...link("clusters", id), data_center: link("datacenters", id) }),
    "GET /vms": ({ query: { search = "page 1", max = "1000000", follow } }) => {
      const page = Number(/^page (\d+)$/.exec(search)?.[1] ?? Infinity);
      const shown = [...engine.vms.values()].filter(({ isHidden }) => !isHidden).slice((page - 1) * max, page * max);
      const followed = ({ id }) => follow === "disk_attachments" && { disk_attachments: attachmentsOf(id) };
      return json(
        200,
        listOf(
          "vm",
          shown.map((vm) => ({ ...showVm(vm), ...followed(vm) })),
        ),
      );
    },
    "GET /vms/:id": (_, id) => json(200, showVm(found(!engine.vms.get(id)?.isHidden && engine.vms.get(id)))),
    "GET /vms/:id/diskattachments": (_, vmId) => json(200, attachmentsOf(vmId)),
    "POST /vms/:id/diskattachments": async ({ body }, vmId) =>
      json(201, attachment(vmId, await attachments.attach(vmId, body))),
    "GET /vms/:id/diskattachments/:id": (_, vmId, diskId) => json(200, attachment(vmId, diskId)),
    "PUT /vms/:id/diskattachments/:id": async ({ body }, vmId, diskId) => {
      await attachments.update(vmId, diskId, body);
      return json(200, attachment(vmId, diskId));
    },
    "DELETE /vms/:id/diskattachments/:id": async ({ query }, vmId, diskId) => {
      await attachments.detach(vmId, diskId, query);
      return json(200, { status: "complete" });
    },
  };

  const table = Object.entries(routes).map(([route, handle]) => [patternOf(route), handle]);
  return (request) => {
    for (const [pattern, handle] of table) {
      const match = pattern.exec(`${request.method} ${request.path.toLowerCase()}`);
      if (match) return handle(request, ...match.slice(1));
    }
    throw notFound();
  };
}

/** The path below the API's root, or `undefined` for one outside it. */
export function apiPathOf(pathname) {
  return `${pathname}/`.startsWith(`${API}/`) ? pathname.slice(API.length) || "/" : undefined;
}

/** Only searches by alias or status are understood. As in the engine, a search that is not understood finds nothing. */
function matches(disk, { search }) {
  if (search === undefined) return true;
  if (search.startsWith("status=")) return search === `status=${disk.status}`;
  const wanted = /^(?:alias|name)=([\w.*-]+)$/.exec(search)?.[1];
  return !!wanted && new RegExp(`^${wanted.replaceAll(".", "\\.").replaceAll("*", ".*")}$`, "i").test(disk.name);
}
