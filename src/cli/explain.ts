import { invalid } from "../base/failure.ts";
import { explain, provisionerOf, type Question } from "../operate/explain/explain.ts";
import { printReport } from "./report.ts";
import { claimKey, objectName, printHelp, TOOL_FLAGS } from "./tool-flags.ts";
import { Toolbox } from "./toolbox.ts";
import { parseFlags } from "./usage.ts";

const HELP = `Usage: stowage explain NAMESPACE/CLAIM [FLAGS]
       stowage explain CLAIM -n NAMESPACE [FLAGS]
       stowage explain --pv NAME | --attachment NAME [FLAGS]

Says why a claim, its PV and its attachments are as they are, and what happens next. It changes nothing, needs no
running controller, and works for a claim that has been deleted. After a bare CLAIM, -n is the claim's namespace.

  --pv NAME               explain a PV and its attachments
  --attachment NAME       explain a VolumeAttachment`;

export async function main(args: string[]): Promise<number> {
  const options = { ...TOOL_FLAGS, pv: { type: "string" }, attachment: { type: "string" } } as const;
  const { values, positionals } = parseFlags("explain", { args, options, allowPositionals: true });
  if (values.help) return printHelp(HELP);
  const [typed, ...others] = [...positionals, values.pv, values.attachment].filter((one) => one !== undefined);
  if (typed === undefined || others.length > 0) {
    throw invalid("explain takes one claim, PV or attachment", 'Run "stowage explain NAMESPACE/CLAIM".');
  }

  const isClaim = positionals.length > 0;
  const isBare = isClaim && !objectName(typed).includes("/");
  const toolbox = new Toolbox(isBare ? { ...values, namespace: undefined } : values);
  const question: Question = isClaim
    ? { kind: "claim", key: claimKey(typed, values.namespace ?? toolbox.usualNamespace) }
    : { kind: values.pv === undefined ? "attachment" : "pv", key: objectName(typed) };
  const hint = isClaim ? () => provisionerOf(toolbox.client, question.key) : undefined;
  return printReport("explain", values, await toolbox.use((view) => explain(view, question), hint));
}
