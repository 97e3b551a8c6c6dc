import { invalid } from "../base/failure.ts";
import { explain, provisionerOf, type Question } from "../operate/explain/explain.ts";
import { printReport, problemsFirst } from "./report.ts";
import { claimKey, objectName, printHelp, TOOL_FLAGS } from "./tool-flags.ts";
import { Toolbox } from "./toolbox.ts";
import { parseFlags } from "./usage.ts";

const HELP = `Usage: stowage explain NAMESPACE/CLAIM [FLAGS]
       stowage explain CLAIM -n NAMESPACE [FLAGS]
       stowage explain --pod NAMESPACE/POD | --pv NAME | --attachment NAME [FLAGS]

Says why a claim, its PV, its attachments and its pods are as they are, and what happens next. It changes nothing, needs
no running controller, and works for a claim that has been deleted. After a bare CLAIM or POD, -n is its namespace.

  --pod NAMESPACE/POD     explain a pod and each of its claims
  --pv NAME               explain a PV and its attachments
  --attachment NAME       explain a VolumeAttachment`;

export async function main(args: string[]): Promise<number> {
  const options = {
    ...TOOL_FLAGS,
    pod: { type: "string" },
    pv: { type: "string" },
    attachment: { type: "string" },
  } as const;
  const { values, positionals } = parseFlags("explain", { args, options, allowPositionals: true });
  if (values.help) return printHelp(HELP);
  const [typed, ...others] = [...positionals, values.pod, values.pv, values.attachment].filter(
    (one) => one !== undefined,
  );
  if (typed === undefined || others.length > 0) {
    throw invalid("explain takes one claim, pod, PV or attachment", 'Run "stowage explain NAMESPACE/CLAIM".');
  }

  const isClaim = positionals.length > 0;
  const isNamespaced = isClaim || values.pod !== undefined;
  const isBare = isNamespaced && !objectName(typed).includes("/");
  const toolbox = new Toolbox(isBare ? { ...values, namespace: undefined } : values);
  const question: Question = isNamespaced
    ? { kind: isClaim ? "claim" : "pod", key: claimKey(typed, values.namespace ?? toolbox.usualNamespace) }
    : { kind: values.pv === undefined ? "attachment" : "pv", key: objectName(typed) };
  const hint = isClaim ? () => provisionerOf(toolbox.client, question.key) : undefined;
  const outcome = await toolbox.use((view) => explain(view, question), hint);
  return printReport("explain", values, outcome, problemsFirst(outcome.result));
}
