// The tests' own client for OpenStack, which shares no code with the back end that it judges.

const VERSIONS = "compute 2.60, volume 3.44, placement 1.4";
/** Tokens last an hour. */
const RENEW_AFTER_MS = 1_800_000;

async function request(method, url, body, token) {
  const headers = { "content-type": "application/json", "openstack-api-version": VERSIONS };
  const reply = await fetch(url, {
    method,
    headers: { ...headers, ...(token && { "x-auth-token": token }) },
    body: body && JSON.stringify(body),
  });
  const text = await reply.text();
  if (!reply.ok) throw Object.assign(new Error(`${method} ${url}: ${reply.status} ${text}`), { status: reply.status });
  return { headers: reply.headers, body: text.startsWith("{") ? JSON.parse(text) : undefined };
}

/**
 * Logs in as a user whose project has the same name. Gives a function for each service in `urls`, which takes a
 * method, a path and a body, and resolves with the reply's body. A refusal is thrown, with its `status`.
 */
export async function logIn(urls, name, password) {
  const domain = { id: "default" };
  const identity = { methods: ["password"], password: { user: { name, domain, password } } };
  const issue = async () => ({
    ...(await request("POST", `${urls.identity}/auth/tokens`, {
      auth: { identity, scope: { project: { name, domain } } },
    })),
    at: Date.now(),
  });
  let issued = await issue();

  const service = (url) => async (method, path, body) => {
    if (Date.now() > issued.at + RENEW_AFTER_MS) issued = await issue();
    return (await request(method, url + path, body, issued.headers.get("x-subject-token"))).body;
  };
  return {
    userId: issued.body.token.user.id,
    projectId: issued.body.token.project.id,
    ...Object.fromEntries(Object.entries(urls).map(([kind, url]) => [kind, service(url)])),
  };
}

export async function grantRole(admin, { projectId, userId }, role) {
  const { roles } = await admin.identity("GET", `/roles?name=${role}`);
  await admin.identity("PUT", `/projects/${projectId}/users/${userId}/roles/${roles[0].id}`);
}
