// The steps of --full: each operation that only the user's own storage can confirm, with a check of the data after it.
import { formatQuantity, GIB } from "../../../base/quantity.ts";
import { isFailure, note, unchecked, type Verdict } from "../../../cluster/findings.ts";
import { CLAIMS, SNAPSHOTS } from "../../../kube/resources.ts";
import type { Claim } from "../../../records/claim.ts";
import type { Node } from "../../../records/node.ts";
import { awaitBinding, createClaim, growClaim, type ClaimTerms } from "./claim.ts";
import { nodesReaching } from "./nodes.ts";
import { newWord, SCRIPTS, startPod, type Workload } from "./pod.ts";
import type { Run } from "./run.ts";
import { awaitSnapshot, createSnapshot } from "./snapshot.ts";

/** The volume as the first steps have left it: bound, and in use by a pod that has written `word`. */
export interface Subject {
  claim: Claim;
  nodes: readonly [Node, ...Node[]];
  holder: Workload;
  word: string;
}

export class FullTest {
  readonly #run: Run;
  readonly #claim: Claim;
  readonly #nodes: Subject["nodes"];
  #holder: Workload;
  #word: string;
  #size = GIB;
  /** The word that the snapshot has to hold, once it has been taken. */
  #wordInSnapshot?: string;

  constructor(run: Run, { claim, nodes, holder, word }: Subject) {
    this.#run = run;
    this.#claim = claim;
    this.#nodes = nodes;
    this.#holder = holder;
    this.#word = word;
  }

  /** By name, in their order. The clone comes before the restore, since it changes the data that the snapshot had. */
  get steps(): Record<string, () => Promise<Verdict>> {
    return {
      grow: () => this.#grow(),
      snapshot: () => this.#snapshot(),
      clone: () => this.#clone(),
      restore: () => this.#restore(),
      move: () => this.#move(),
    };
  }

  async #grow(): Promise<Verdict> {
    const { view, storageClass } = this.#run;
    if (!storageClass.allowsExpansion)
      return unchecked("the class does not allow expansion", "Set its allowVolumeExpansion to true.");
    // The back end may have rounded the first gibibyte up.
    const before = view.claims.get(this.#claim.key)?.capacity ?? GIB;
    this.#size = before + GIB;
    const stuck = await growClaim(this.#run, this.#claim, this.#size);
    const did = "found its data and a larger file system";
    return stuck ?? this.#check("grown", this.#claim, did, SCRIPTS.expect(this.#word), SCRIPTS.expectSize(before));
  }

  async #snapshot(): Promise<Verdict> {
    const { snapshotApi } = this.#run.view;
    const unsupported = this.#checkCopies();
    if (unsupported) return unsupported;
    if (!snapshotApi.isServed)
      return unchecked("the cluster has no snapshot API", "Install the snapshot CRDs and the snapshot-controller.");
    await createSnapshot(this.#run, this.#claim);
    const verdict = await this.#inUseOrStopped((isPatient) => awaitSnapshot(this.#run, isPatient));
    if (verdict.status !== "problem") this.#wordInSnapshot = this.#word;
    return verdict;
  }

  async #clone(): Promise<Verdict> {
    const unsupported = this.#checkCopies();
    if (unsupported) return unsupported;
    const word = newWord();
    const scripts = [SCRIPTS.expect(this.#word), SCRIPTS.write(word), SCRIPTS.sync];
    const writer = await this.#start("writer", this.#claim, "changed the file", scripts);
    if (writer.verdict.status !== "ok") return writer.verdict;
    await this.#holder.stop();
    [this.#holder, this.#word] = [writer, word];
    const clone = await this.#copy("clone", { kind: CLAIMS.kind, name: this.#claim.name });
    const bound = await this.#inUseOrStopped((isPatient) => awaitBinding(this.#run, clone, isPatient));
    if (bound.status === "problem") return bound;
    const checked = await this.#check("clone", clone, "found the source's data in the clone", SCRIPTS.expect(word));
    return checked.status === "ok" && bound.status === "note" ? bound : checked;
  }

  async #restore(): Promise<Verdict> {
    const word = this.#wordInSnapshot;
    if (!word) return this.#checkCopies() ?? unchecked("there is no snapshot to restore", "See the snapshot's line.");
    const source = { apiGroup: SNAPSHOTS.group, kind: SNAPSHOTS.kind, name: this.#run.name };
    const restored = await this.#copy("restore", source);
    const bound = await awaitBinding(this.#run, restored);
    if (bound.status !== "ok") return bound;
    return this.#check("restore", restored, "found the data as it was at the snapshot", SCRIPTS.expect(word));
  }

  async #move(): Promise<Verdict> {
    const [other] = await nodesReaching(this.#run.view, this.#claim, this.#nodes.slice(1));
    if (!other) return unchecked("no second node can use the volume", "Run this on a cluster that has one.");
    const stuck = await this.#holder.stop();
    if (stuck) return stuck;
    return (await this.#start("moved", this.#claim, "found the data", [SCRIPTS.expect(this.#word)], other)).verdict;
  }

  #checkCopies(): Verdict | undefined {
    const { config } = this.#run.storageClass;
    const traits = isFailure(config) ? config : config.backendType.snapshots;
    return isFailure(traits) ? note(traits.message) : undefined;
  }

  /** Some storage copies no volume that is in use, so a copy that fails gets a second chance with the pod stopped. */
  async #inUseOrStopped(awaitCopy: (isPatient: boolean) => Promise<Verdict>): Promise<Verdict> {
    const inUse = await awaitCopy(false);
    if (inUse.status === "ok") return inUse;
    const stopped = (await this.#holder.stop()) ?? (await awaitCopy(true));
    if (stopped.status !== "ok") return inUse;
    return note(`it worked only once the volume's pod had stopped. Until then: ${inUse.detail}`, inUse.fix);
  }

  #copy(role: string, dataSource: ClaimTerms["dataSource"]): Promise<Claim> {
    const [name, size] = [`${this.#run.name}-${role}`, formatQuantity(this.#size)];
    return createClaim(this.#run, { name, size, nodeName: this.#nodes[0].name, dataSource });
  }

  #start(name: string, claim: Claim, did: string, scripts: string[], node = this.#nodes[0]): Promise<Workload> {
    return startPod(this.#run, { name, claim, nodeName: node.name, scripts, did });
  }

  async #check(name: string, claim: Claim, did: string, ...scripts: string[]): Promise<Verdict> {
    const { verdict, stop } = await this.#start(name, claim, did, scripts);
    await stop();
    return verdict;
  }
}
