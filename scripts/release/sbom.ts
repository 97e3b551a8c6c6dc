// One CycloneDX document for the image: the npm packages in the bundle, Node, and Debian's packages.
import type { Image } from "./image.ts";
import { run } from "./project.ts";

interface Component {
  "bom-ref": string;
  type: string;
  name: string;
  version: string;
  purl: string;
}

function component(type: string, name: string, version: string, purl: string): Component {
  return { "bom-ref": purl, type, name, version, purl };
}

export function describeContents(image: Image): string {
  const flags = ["--sbom-format=cyclonedx", "--sbom-type=application", "--omit=dev", "--package-lock-only"];
  const sbom = JSON.parse(run("npm", "sbom", ...flags)) as { components: Component[] };
  const node = image.output("node", "--print", "process.versions.node").trim();
  const debian = image.output("dpkg-query", "--show", "--showformat=${Package} ${Version} ${Architecture}\\n");
  sbom.components.push(component("platform", "node", node, `pkg:generic/node@${node}`));
  for (const line of debian.trim().split("\n")) {
    const [name = "", version = "", architecture] = line.split(" ");
    const purl = `pkg:deb/debian/${encodeURIComponent(name)}@${encodeURIComponent(version)}?arch=${architecture}`;
    sbom.components.push(component("library", name, version, purl));
  }
  return `${JSON.stringify(sbom, undefined, 2)}\n`;
}
