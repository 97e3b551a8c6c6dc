// `npm version` runs this, so that the chart and the manifests of a checkout name the image of the same version.
import { readFileSync, writeFileSync } from "node:fs";

const VERSIONED = ["chart/Chart.yaml", "manifests/controller/deployment.yaml", "manifests/node/daemonset.yaml"];
const { version } = JSON.parse(readFileSync("package.json", "utf8"));
for (const file of VERSIONED) {
  writeFileSync(file, readFileSync(file, "utf8").replace(/(?<=^version: |^appVersion: |image: stowage:).*/gm, version));
}
