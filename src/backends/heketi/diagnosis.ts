// Turns Heketi's error replies into a cause and a fix.
import { Failure, type FailureCode } from "../../base/failure.ts";
import { excerpt } from "../../base/text.ts";
import type { Login } from "./login.ts";
import { isDamagedRecord, isPlainText, isRefusal, type Reply } from "./replies.ts";

export const OPERATION_LIST = '"heketi-cli server operations list"';
const CLEAN_UP = '"heketi-cli server operations cleanup"';
export const CHECK_ADDRESS = "Check that resturl is Heketi's own address, and check any proxy in front of it.";

type Diagnosis = readonly [words: RegExp, code: FailureCode, fix: string];

const BY_WORDS: readonly Diagnosis[] = [
  [
    /too small to host|Hosting Volume Creation is disabled/,
    "NoSpace",
    'Ask for less, or make a block-hosting volume that is large enough with "heketi-cli volume create --block".',
  ],
  [
    /insufficient block hosts/,
    "NoSpace",
    "Bring the storage nodes and their gluster-blockd back up, or lower the class's hacount.",
  ],
  [
    /block volume expansion: No space/,
    "NoSpace",
    'Its block-hosting volume is full. Find that with "heketi-cli blockvolume info", and grow it with "heketi-cli volume expand".',
  ],
  [
    /Maximum number of bricks/,
    "NoSpace",
    "Each expansion adds bricks. Raise max_bricks_per_volume in heketi.json, or add devices with room for larger bricks.",
  ],
  [
    /No space|Out of space|No online storage|No nodes in cluster/i,
    "NoSpace",
    'Each replica needs room on an online node of its own. Bring nodes back, add devices or ask for less; "heketi-cli topology info" shows the room.',
  ],
  [/volumes and limit is/, "NoSpace", "Delete unused volumes, or raise max_volumes_per_cluster in heketi.json."],
  [/Cluster id \S+ not found/, "InvalidInput", 'Give the class cluster ids from "heketi-cli cluster list".'],
  [/No clusters configured/, "Refused", 'Load the storage nodes with "heketi-cli topology load".'],
  [
    /does not support requested volume type/,
    "Refused",
    'Allow this type of volume with "heketi-cli cluster setflags", or name another cluster in the class.',
  ],
  [/disabled for maintenance/, "Refused", 'End the maintenance with "heketi-cli server mode set normal".'],
  [/database is in read-only mode/, "Refused", "Make Heketi's database writable, then restart Heketi."],
  [
    /already in use/,
    "Conflict",
    `Stowage uses the volume of an earlier attempt by itself. If that attempt failed, run ${CLEAN_UP}.`,
  ],
  [
    /The target exists/,
    "Conflict",
    `Another operation holds the volume. If ${OPERATION_LIST} shows it as stale or failed, run ${CLEAN_UP}.`,
  ],
  [/Server busy/, "Busy", `Stowage keeps trying. If this lasts, look for stuck operations with ${OPERATION_LIST}.`],
  [/volume set: failed/, "InvalidInput", "Correct the class's volumeoptions."],
  [/Invalid (replica|dispersion)/, "InvalidInput", "Correct the class's volumetype."],
  [/Invalid path or request/, "BadReply", `${CHECK_ADDRESS} Stowage needs Heketi 10.`],
];

/** Tokens that Heketi refused only because of the time in them. */
export const UNTIMELY_TOKEN = /Token is expired|used before issued/;

/** `step` completes "could not …". Only a refusal in Heketi's own words has a known outcome. */
export function diagnose(reply: Reply, step: string, login: Login): Failure {
  const outcome = isRefusal(reply) ? "known" : "unknown";
  const answered = `could not ${step}: ${reply.operation} answered ${reply.status}`;
  if (!isPlainText(reply) || reply.status < 400) {
    return new Failure("BadReply", `${answered} with ${describeStranger(reply)}`, { fix: CHECK_ADDRESS, outcome });
  }
  const words = quote(reply.text, login);
  const [code, fix] = reply.status === 401 ? diagnoseLogin(reply.text, login) : diagnoseWords(reply);
  return new Failure(code, words ? `${answered}: ${words}` : `${answered} and gave no reason`, { fix, outcome });
}

function describeStranger({ status, text }: Reply): string {
  if (status >= 300 && status < 400) return "a redirect, which Stowage does not follow";
  return /^\s*</.test(text) ? "an HTML page, which is not Heketi's" : "a reply that is not Heketi's";
}

function diagnoseWords(reply: Reply): [FailureCode, string] {
  if (isDamagedRecord(reply)) {
    return [
      "Refused",
      'Heketi\'s database is inconsistent. Find the broken entry with "heketi-cli db check", and repair it.',
    ];
  }
  const match = BY_WORDS.find(([words]) => words.test(reply.text));
  if (match) return [match[1], match[2]];
  if (reply.status !== 500 && !isRefusal(reply)) return ["Unreachable", CHECK_ADDRESS];
  return ["Refused", "Read Heketi's log, and check glusterd (and gluster-blockd, for block volumes) on each node."];
}

function diagnoseLogin(text: string, { key, source }: Login): [FailureCode, string] {
  if (!key) {
    return [
      "Credentials",
      "Heketi wants a login. Name a Secret with its admin key in the class (restsecretname, or secretName for heketi-file), and do not set restauthenabled to false.",
    ];
  }
  if (/Administrator access|Unknown user/.test(text)) {
    return ["Permission", `Set restuser to admin, and put Heketi's admin key in ${source}.`];
  }
  if (UNTIMELY_TOKEN.test(text)) {
    return ["Timeout", "The request arrived too late. If this lasts, check the clocks of Heketi and of any proxy."];
  }
  if (/qsh/.test(text)) return ["Credentials", "A proxy must remove resturl's own path and change nothing else."];
  return ["Credentials", `Put Heketi's admin key (jwt.admin.key in heketi.json) in ${source}.`];
}

/** A server may echo the key or a token, and a node's error may hold a CHAP password. */
function quote(text: string, { key }: Login): string {
  const head = (key ? text.replaceAll(key, "[hidden]") : text).slice(0, 4_000);
  return excerpt(
    head.replace(/eyJ[\w.-]{16,}/g, "[hidden]").replace(/(password\\?["']?[\s:=]+\\?["']?)[^\s"',\\]+/gi, "$1[hidden]"),
  );
}
