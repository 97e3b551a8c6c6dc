// The manual must name everything that a user can set or see.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { createBackendTypes } from "../src/backends/table.ts";
import { REASONS } from "../src/controllers/events.ts";
import { KEYS } from "../src/records/keys.ts";
import { PLUGIN_REASONS } from "../src/records/node-plugin.ts";
import { ROOT } from "./support/build.ts";

const filesIn = (folder) =>
  readdirSync(join(ROOT, folder), { recursive: true })
    .filter((file) => file.includes("."))
    .map((file) => join(folder, file));
const read = (file) => readFileSync(join(ROOT, file), "utf8");
const pages = ["README.md", ...filesIn("docs").filter((file) => file.endsWith(".md"))];
const manual = pages.map(read).join("\n");
const missingFrom = (text, names) => names.filter((name) => !text.includes(`\`${name}\``));

test.each(createBackendTypes({ observe() {} }))(
  "every parameter and Secret key of $name",
  ({ name, parameters, secretKeys }) => {
    const page = read(`docs/${name.split("-")[0]}.md`);
    expect(missingFrom(page, [name, ...parameters, ...secretKeys])).toEqual([]);
  },
);

test("every variable", () => {
  const source = filesIn("src/config").map(read).join("\n");
  const ofBackends = createBackendTypes({ observe() {} }).flatMap(({ variables }) =>
    Object.keys(variables?.help ?? {}),
  );
  const variables = new Set([...source.match(/(?<=")(KUBECONFIG|[A-Z]+(_[A-Z]+)+)(?=")/g), ...ofBackends]);
  // Kubernetes sets this one in every pod.
  variables.delete("KUBERNETES_SERVICE_HOST");
  expect([...variables]).toEqual(
    expect.arrayContaining(["PROVISIONER_NAME", "LEASE_SECONDS", "CSI_ENDPOINT", "HEKETI_URL"]),
  );
  expect(missingFrom(manual, [...variables])).toEqual([]);
});

test("every event reason and failure cause", () => {
  const causes = /type FailureCode =([^;]*);/.exec(read("src/base/failure.ts"))[1].match(/\w+/g);
  expect(
    missingFrom(read("docs/events.md"), [...Object.keys(REASONS), ...Object.values(PLUGIN_REASONS), ...causes]),
  ).toEqual([]);
});

test("every stored key", () => {
  const keys = Object.values(KEYS).map((key) => key.replace("stowage.internal/", ""));
  expect(missingFrom(read("docs/protocol.md"), keys)).toEqual([]);
});

test("every link leads to a file and a heading", () => {
  const anchorsOf = (file) =>
    (read(file).match(/(?<=^#+ ).*/gm) ?? []).map((heading) =>
      heading
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );
  const broken = [...pages, "CHANGELOG.md", "CONTRIBUTING.md"].flatMap((page) =>
    [...read(page).matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)]
      .filter(([, path, anchor]) => {
        const file = path ? join(dirname(page), path) : page;
        return !existsSync(join(ROOT, file)) || (anchor && !anchorsOf(file).includes(anchor));
      })
      .map(([link]) => `${page}: ${link}`),
  );
  expect(broken).toEqual([]);
});

test("the changelog, the chart and the manifests have the package's version", () => {
  const { version } = JSON.parse(read("package.json"));
  const named = (file, pattern) => read(file).match(pattern);
  const versions = [
    named("CHANGELOG.md", /(?<=^## )\d.*/m),
    named("chart/Chart.yaml", /(?<=^version: |^appVersion: ).*/gm),
    ...["controller/deployment", "node/daemonset"].map((file) =>
      named(`manifests/${file}.yaml`, /(?<=image: stowage:).*/),
    ),
  ];
  expect(versions.flat()).toEqual(Array(5).fill(version));
});
