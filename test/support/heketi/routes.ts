import { empty, json, notFound, redirect, refuse } from "./replies.ts";

/** Returns the function that answers an authenticated request. */
export function createRouter({ store, jobs, blocks, files, settings }) {
  const setState = ({ body }) => {
    if (!["normal", "read-only", "local-client"].includes(body?.state)) refuse(400, "validation failed: state");
    settings.adminState = body.state;
    return empty(204);
  };
  const routes = {
    "/blockvolumes": {
      GET: () => json({ blockvolumes: store.visibleIds(store.blocks) }),
      POST: (call) => blocks.create(call),
    },
    "/blockvolumes/:id": { GET: ({ id }) => json(blocks.describe(id)), DELETE: (call) => blocks.remove(call) },
    "/blockvolumes/:id/expand": { POST: (call) => blocks.expand(call) },
    "/volumes": { GET: () => json({ volumes: store.visibleIds(store.files) }), POST: (call) => files.create(call) },
    "/volumes/:id": { GET: ({ id }) => json(files.describe(id)), DELETE: (call) => files.remove(call) },
    "/volumes/:id/expand": { POST: (call) => files.expand(call) },
    "/volumes/:id/clone": { POST: (call) => files.clone(call) },
    "/queue/:id": { GET: ({ id }) => jobs.poll(id) },
    "/operations": { GET: () => json(jobs.counts()) },
    "/operations/pending": { GET: () => json({ pendingoperations: jobs.list() }) },
    "/operations/pending/:id": { GET: ({ id }) => json(jobs.detail(id)) },
    "/operations/pending/cleanup": { POST: () => jobs.cleanUpAsJob() },
    "/clusters": { GET: () => json({ clusters: [...store.clusters.keys()].sort() }) },
    "/clusters/:id": { GET: ({ id }) => json(store.describeCluster(store.clusters.get(id) ?? notFound())) },
    "/nodes/:id": { GET: ({ id }) => json(store.describeNode(store.nodes.get(id) ?? notFound())) },
    "/admin": { GET: () => json({ state: settings.adminState }), POST: setState },
  };

  return ({ method, path, body }, fault) => {
    if (path.includes("//")) return empty(301, { location: path.replace(/\/+/g, "/") });
    const bare = path.replace(/\/$/, "");
    const { route, id } = routeOf(bare);
    const handler = (routes[route] ?? refuse(404, "Invalid path or request"))[method];
    if (!handler) return empty(405);
    if (bare !== path) return redirect(301, bare);
    if (settings.adminState === "read-only" && method !== "GET" && path !== "/admin") {
      refuse(503, "Service disabled for maintenance");
    }
    return handler({ id, body, fault });
  };
}

/** Splits `/volumes/3ed1/expand` into `/volumes/:id/expand` and the id. */
export function routeOf(path) {
  const id = /(?<=\/)[0-9a-f]+(?=\/|$)/i;
  return { route: path.replace(id, ":id"), id: id.exec(path)?.[0] };
}
