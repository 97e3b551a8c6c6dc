// Bundles the command into dist/, or into the folder given as the first argument.
import { rmSync } from "node:fs";
import { build } from "esbuild";

const outdir = process.argv[2] ?? "dist";

// By package: the imports in it that Stowage never uses, and what stands in for each. package.json pins the minor
// version of both packages, since this leans on how they are laid out.
const UNUSED = {
  // Only its kubeconfigs and credentials are used. Its generated API classes would cost 80 MiB and most of a second.
  "@kubernetes/client-node": {
    "./gen/index.js": "export const createConfiguration = undefined, ServerConfiguration = undefined;",
    "node-fetch": "export const Headers = undefined;",
  },
  // Stowage brings its own adapter. Those of axios would load Node's fetch, HTTP/2 and a table of MIME types.
  axios: {
    "./http.js": "export default undefined;",
    "./xhr.js": "export default undefined;",
    "./fetch.js": "export const getFetch = undefined, isFetchAdapter = () => false;",
    "form-data": "export default undefined;",
  },
};
const dropUnused = {
  name: "drop-unused",
  setup(bundle) {
    bundle.onResolve(
      { filter: /^(\.\/(gen\/index|http|xhr|fetch)\.js|node-fetch|form-data)$/ },
      ({ path, importer }) => {
        const [, imports] = Object.entries(UNUSED).find(([name]) => importer.includes(`/node_modules/${name}/`)) ?? [];
        return imports?.[path] ? { path, namespace: "unused", pluginData: imports[path] } : undefined;
      },
    );
    bundle.onLoad({ filter: /./, namespace: "unused" }, ({ pluginData: contents }) => ({ contents }));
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
