// Builds Kubernetes' external storage suite, Ginkgo's runner, and the program that the suite's pods run.
import { join } from "node:path";
import { CACHE } from "../components.ts";
import { buildGo, UNOPTIMISED } from "../go-programs.ts";
import { isBuiltHere, KUBERNETES_VERSION as version } from "../kubernetes-programs.ts";

export function installSuite() {
  const folder = join(CACHE, `storage-suite-${version}`);
  // Where Kubernetes itself was built here, the same flags reuse its compiled packages.
  const flags = `-ldflags='-s -w' ${isBuiltHere(version) ? "" : UNOPTIMISED}`;
  const commands = `
    cp -r '${import.meta.dirname}'/go/* .
    "$go" test -c -vet=off ${flags} -o bin/storage.test .
    "$go" build ${flags} -o bin/ ./agnhost github.com/onsi/ginkgo/v2/ginkgo`;
  buildGo(folder, { kubernetes: version, commands });
  const [suite, ginkgo, agnhost] = ["storage.test", "ginkgo", "agnhost"].map((name) => join(folder, "bin", name));
  return { suite, ginkgo, agnhost };
}
