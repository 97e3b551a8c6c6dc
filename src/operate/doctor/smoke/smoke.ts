// Makes a real claim, has a pod write to it, and removes it again, with its volume.
import { invalid } from "../../../base/failure.ts";
import {
  failed,
  isFailure,
  ok,
  outcomeOf,
  problem,
  secondsSince,
  type Entry,
  type Verdict,
} from "../../../cluster/findings.ts";
import type { ClusterView } from "../../../cluster/view.ts";
import { asCallers } from "../../../cluster/view.ts";
import type { Node } from "../../../records/node.ts";
import type { StorageClass } from "../../../records/storage-class.ts";
import { awaitBinding, createClaim } from "./claim.ts";
import { FullTest, type Subject } from "./full.ts";
import { chooseNodes, nodesReaching } from "./nodes.ts";
import { newWord, SCRIPTS, startPod } from "./pod.ts";
import type { Run, Smoke } from "./run.ts";

export function smokeClass(view: ClusterView, className: string): StorageClass {
  const storageClass = view.ownClassOf({ className });
  if (storageClass) return storageClass;
  const own = view.ownClasses;
  throw invalid(
    `${view.names.provisioner} has no StorageClass named ${className}`,
    own.length > 0 ? `Give --smoke one of: ${own.map(({ name }) => name).join(", ")}.` : "Create the class first.",
  );
}

/** Runs one step and reports it. It resolves with whether the step has passed. */
type Step = (subject: string, work: () => Promise<Verdict>) => Promise<boolean>;

export async function smokeTest(view: ClusterView, smoke: Smoke, lackingVm: ReadonlySet<string>): Promise<Entry[]> {
  const name = `stowage-smoke-${newWord()}`;
  const run: Run = { ...smoke, view, name, interrupt: smoke.trapInterrupt(), cleanUps: [] };
  const entries: Entry[] = [];
  const step: Step = async (subject, work) => {
    const verdict = await verdictOf(work());
    entries.push({ group: "Smoke test", subject, code: `smoke-${subject}`, ...verdict });
    return verdict.status === "ok";
  };
  await exercise(run, lackingVm, step);
  if (run.cleanUps.length > 0) await step("delete", () => cleanUp(run));
  return entries;
}

async function exercise(run: Run, lackingVm: ReadonlySet<string>, step: Step): Promise<void> {
  const { view, name } = run;
  const fit = await chooseNodes(view, run.storageClass, lackingVm);
  const nodeName = Array.isArray(fit) ? fit[0].name : anyNode(view, lackingVm);
  const claim = await outcomeOf(createClaim(run, { name, size: "1Gi", nodeName }));
  const isBound = await step("create", async () =>
    isFailure(claim) ? Promise.reject(claim) : awaitBinding(run, claim),
  );
  if (isFailure(claim) || !isBound) return;

  let subject: Subject | undefined;
  await step("pod", async () => {
    if (!Array.isArray(fit)) return fit;
    // With Immediate binding the volume can be anywhere, so the node is chosen again now that its PV says where.
    const [node, ...others] = await nodesReaching(view, claim, fit);
    if (!node) return problem("no Ready node matches the PV's node affinity", `See stowage explain ${claim.key}`);
    const word = newWord();
    const scripts = [SCRIPTS.write(word), SCRIPTS.expect(word), ...(run.isFull ? [SCRIPTS.sync] : [])];
    const holder = await startPod(run, { name: "first", claim, nodeName: node.name, scripts, did: "wrote a file" });
    if (holder.verdict.status === "ok") subject = { claim, nodes: [node, ...others], holder, word };
    return holder.verdict;
  });
  if (!subject || !run.isFull) return;
  for (const [stepName, work] of Object.entries(new FullTest(run, subject).steps)) {
    if (!run.interrupt.aborted) await step(stepName, work);
  }
}

/** For a claim that gets no pod. One for a node that is no VM would be handed back to a scheduler that never acts. */
function anyNode({ nodes }: ClusterView, lackingVm: ReadonlySet<string>): string | undefined {
  const rank = ({ name, ready }: Node): number => Number(lackingVm.has(name)) * 2 + Number(!ready);
  return [...nodes.values()].toSorted((one, other) => rank(one) - rank(other))[0]?.name;
}

/** The newest object goes first, since each can depend on those before it. One that stays does not stop the rest. */
async function cleanUp({ cleanUps }: Run): Promise<Verdict> {
  const began = performance.now();
  let firstProblem: Verdict | undefined;
  for (const remove of cleanUps.toReversed()) {
    const verdict = await verdictOf(remove());
    firstProblem ??= verdict;
  }
  return firstProblem ?? ok(`all that the test made, with any volume, was gone in ${secondsSince(began)}`);
}

async function verdictOf<T extends Verdict | undefined>(work: Promise<T>): Promise<T | Verdict> {
  const outcome = await outcomeOf(work);
  return isFailure(outcome) ? failed(asCallers(outcome)) : outcome;
}
