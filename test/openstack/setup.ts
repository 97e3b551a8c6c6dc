// The Cinder back end, opened on a project of its own through a proxy.
import { createConnector } from "../../src/backends/cinder/connector.ts";
import { parseClass } from "../../src/backends/class-config.ts";
import { createBackendTypes } from "../../src/backends/table.ts";
import { newCall, newJob, newSpec } from "../backends/calls.ts";
import { BACK_ENDS } from "../support/back-ends.ts";
import { cloudConf } from "../support/openstack/project.ts";
import { startProxy } from "../support/proxy.ts";
import { unique } from "../support/rig.ts";

export const REQUESTS = {
  login: ["POST", /auth\/tokens$/],
  create: ["POST", /\/volumes$/],
  list: ["GET", /\/volumes\/detail$/],
  read: ["GET", /\/volumes\/[\da-f-]{36}$/],
  expand: ["POST", /\/volumes\/.*\/action$/],
  delete: ["DELETE", /\/volumes\//],
  attach: ["POST", /os-volume_attachments$/],
  detach: ["DELETE", /os-volume_attachments\//],
};
export const is = (request) => (call) => call.method === REQUESTS[request][0] && REQUESTS[request][1].test(call.path);

/** Disturbs the next such request. Gives a function that says whether it has come. */
export function disturbNext(proxy, request, disturbance) {
  let hasCome = false;
  proxy.intercept((call) => !hasCome && is(request)(call) && (hasCome = true) && disturbance);
  return () => hasCome;
}

export const jsonAnswer = (body, status = 200, headers = {}) => ({
  answer: { status, headers, type: "application/json", text: JSON.stringify(body) },
});

/** Every change that has passed the proxy, logins apart. */
export const changesSeenBy = ({ calls }) =>
  calls.filter((call) => call.method !== "GET" && !is("login")(call)).map(({ method, path }) => `${method} ${path}`);

export async function startProxiedProject({ tls } = {}) {
  const project = await BACK_ENDS.cinder.start({ tls });
  const proxy = await startProxy(project.url, { tls });
  return {
    project,
    proxy,
    conf: (overrides) => cloudConf({ ...project, url: proxy.url }, overrides),
    close: () => Promise.all([proxy.close(), project.close()]),
  };
}

/** As a new process would. */
export function openBackend(credentials, parameters) {
  const types = createBackendTypes({ observe() {} });
  const { endpoint, settings } = parseClass(types, { backend: "cinder", ...parameters }, "storage");
  const backend = createConnector({ observe() {} }).open(endpoint, credentials);
  return {
    backend,
    settings,
    async create({ call, ...spec } = {}) {
      const job = await newJob(backend);
      return backend.volumes.create(
        newSpec(settings, spec),
        call ? Object.assign(call, { deadline: job.deadline }) : job,
      );
    },
    expand: async (volume, bytes) => backend.expander.expand(volume, bytes, await newJob(backend)),
    remove: (volume, call = newCall()) => backend.volumes.remove(volume, call),
    attach: (volume, vm, call = newCall()) => backend.attacher.attach(volume.id, vm.id, call),
    detach: (volume, vm, call = newCall()) => backend.attacher.detach(volume.id, vm.id, call),
  };
}

/** `context` is the test's, with which all of it ends. */
export async function setUp({ onTestFinished }, { parameters, tls } = {}) {
  const stage = await startProxiedProject({ tls });
  onTestFinished(stage.close);
  return { ...stage, ...openBackend({ "cloud.conf": stage.conf(), ...(tls && { "ca.crt": tls.cert }) }, parameters) };
}

/** A volume type that only this project sees. Resolves with its name. */
export async function addPrivateType({ admin, projectId }, extra_specs) {
  const wanted = { name: unique("type"), extra_specs, "os-volume-type-access:is_public": false };
  const { id, name } = (await admin.volume("POST", "/types", { volume_type: wanted })).volume_type;
  await admin.volume("POST", `/types/${id}/action`, { addProjectAccess: { project: projectId } });
  return name;
}
