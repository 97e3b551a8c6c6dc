// What Nova asks of Neutron and Glance in order to boot a server: no networks, and one image with nothing in it.
import { serveOnLoopback } from "../loopback.ts";

export const IMAGE_ID = "11111111-1111-4111-8111-111111111111";
const IMAGE = {
  id: IMAGE_ID,
  name: "empty",
  status: "active",
  disk_format: "raw",
  container_format: "bare",
  size: 1,
  min_disk: 0,
  min_ram: 0,
};

function replyTo(path) {
  const last = path.split("/").at(-1);
  if (last === IMAGE_ID) return IMAGE;
  if (path.endsWith("/schemas/image")) {
    return { name: "image", properties: Object.fromEntries(Object.keys(IMAGE).map((key) => [key, {}])) };
  }
  return { [last.replaceAll("-", "_")]: [] };
}

export const startStubs = (port) =>
  serveOnLoopback({ port }, ({ url }, response) => {
    response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(replyTo(url.split("?")[0])));
  });
