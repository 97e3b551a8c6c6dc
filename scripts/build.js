// Bundles the command into dist/, or into the folder given as the first argument.
import { rmSync } from "node:fs";
import { build } from "esbuild";

const outdir = process.argv[2] ?? "dist";

// The client's generated API classes cost 70 MiB and most of a second to load, and Stowage calls none of them.
const dropUnusedApiClasses = {
  name: "drop-unused-api-classes",
  setup(bundle) {
    bundle.onResolve({ filter: /^\.\/gen\/index\.js$/ }, ({ importer }) =>
      importer.includes("client-node") ? { path: "api-classes", namespace: "unused" } : undefined,
    );
    bundle.onLoad({ filter: /^api-classes$/, namespace: "unused" }, () => ({
      contents: "export const createConfiguration = undefined, ServerConfiguration = undefined;",
    }));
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
  loader: { ".proto": "text" },
  // Bundled CommonJS dependencies still call require() for Node's own modules.
  banner: { js: 'import{createRequire as requireFrom}from"node:module";const require=requireFrom(import.meta.url);' },
  plugins: [dropUnusedApiClasses],
  logLevel: "warning",
});
