// Replies as Go's HTTP library writes them.
import { randomBytes } from "node:crypto";

export const newId = () => randomBytes(16).toString("hex");

export const empty = (status, headers = {}) => ({ status, headers, text: "" });

export const json = (value) => ({
  status: 200,
  headers: { "content-type": "application/json; charset=UTF-8" },
  text: `${JSON.stringify(value)}\n`,
});

export const plain = (status, text) => ({
  status,
  headers: { "content-type": "text/plain; charset=utf-8" },
  text: `${text}\n`,
});

export const redirect = (status, location) => ({
  status,
  headers: { "content-type": "text/html; charset=utf-8", location },
  text: `<a href="${location}">${status === 303 ? "See Other" : "Moved Permanently"}</a>.\n\n`,
});

/** Thrown by a handler to answer with an error. */
export class Refusal extends Error {
  constructor(status, text) {
    super(text);
    this.reply = plain(status, text);
  }
}

export function refuse(status, text) {
  throw new Refusal(status, text);
}

export const notFound = () => refuse(404, "Id not found");
export const busy = () => refuse(429, "Server busy. Retry operation later.");
export const CONFLICT = "The target exists, contains other items, or is in use.";

/** Checks a request body's whole-number fields and its name, in Heketi's words. */
export function validate(body, { required, optional = [] }) {
  const fields = [required, ...optional];
  if (!body || fields.some((field) => !Number.isInteger(body[field] ?? 0))) refuse(422, "request unable to be parsed");
  const problems = fields.filter((field) => body[field] < 0).map((field) => `${field}: must be no less than 1`);
  if (!body[required]) problems.push(`${required}: cannot be blank`);
  if (body.name && !/^[\w-]+$/.test(body.name)) problems.push("name: must be in a valid format");
  if (problems.length > 0) refuse(400, `validation failed: ${problems.sort().join("; ")}.`);
}
