// Bundles the command into dist/, or into the folder given as the first argument.
import { rmSync } from "node:fs";
import { build } from "esbuild";

const outdir = process.argv[2] ?? "dist";

// Parts of dependencies that Stowage never calls, by the package that imports them. Together they would cost 80 MiB
// and most of a second to load.
const UNUSED = {
  "client-node": {
    "./gen/index.js": "export const createConfiguration = undefined, ServerConfiguration = undefined;",
    "node-fetch": "export const Headers = undefined;",
  },
  "prom-client": { "./lib/defaultMetrics": "export {};" },
  axios: {
    "./fetch.js": "export const getFetch = () => false;",
    "form-data": "export default class {}",
  },
};
const dropUnused = {
  name: "drop-unused",
  setup(bundle) {
    bundle.onResolve({ filter: /gen\/index|fetch|form-data|defaultMetrics/ }, ({ path, importer }) => {
      const [, stubs] =
        Object.entries(UNUSED).find(([name]) => importer.includes(`/${name}/`) && importer.includes("node_modules")) ??
        [];
      return stubs?.[path] && { path, namespace: "unused", pluginData: stubs[path] };
    });
    bundle.onLoad({ filter: /./, namespace: "unused" }, ({ pluginData }) => ({ contents: pluginData }));
  },
};

rmSync(outdir, { recursive: true, force: true });
await build({
  entryPoints: { stowage: "src/cli/main.ts" },
  outdir,
  bundle: true,
  splitting: true,
  format: "esm",
  platform: "node",
  target: "node20",
  minifyWhitespace: true,
  minifySyntax: true,
  // Bundled CommonJS dependencies still call require() for Node's own modules.
  banner: { js: 'import{createRequire as requireFrom}from"node:module";const require=requireFrom(import.meta.url);' },
  plugins: [dropUnused],
  logLevel: "warning",
});
