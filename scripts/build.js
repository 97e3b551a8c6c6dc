// Bundles the command into dist/, or into the folder given as the first argument.
import { rmSync } from "node:fs";
import { build } from "esbuild";

const outdir = process.argv[2] ?? "dist";

// Stowage uses the Kubernetes client for kubeconfigs and credentials only. Its generated API classes would cost 80 MiB
// and most of a second to load. package.json pins its minor version, since this leans on how it is laid out.
const UNUSED = {
  "./gen/index.js": "export const createConfiguration = undefined, ServerConfiguration = undefined;",
  "node-fetch": "export const Headers = undefined;",
};
const dropUnused = {
  name: "drop-unused",
  setup(bundle) {
    bundle.onResolve({ filter: /^(\.\/gen\/index\.js|node-fetch)$/ }, ({ path, importer }) =>
      importer.includes("/@kubernetes/client-node/") ? { path, namespace: "unused" } : undefined,
    );
    bundle.onLoad({ filter: /./, namespace: "unused" }, ({ path }) => ({ contents: UNUSED[path] }));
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
