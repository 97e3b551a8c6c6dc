// `stowage move`, in turns with plain rsync on the same volumes. These measures need root.
import { debianPackages } from "../../support/components.ts";
import { newFileSystem, startCopy } from "../../support/copy-programs.ts";
import { isWhole } from "../../support/played-moves.ts";
import { startController } from "../../support/process.ts";
import { cleanUp, REAL_IMAGE, startEngineCluster, startWriter } from "../../support/real-moves.ts";
import { keyOf, unique } from "../../support/rig.ts";
import { startSandbox } from "../../support/sandbox.ts";
import { sleep, until } from "../../support/wait.ts";
import { amount, ratio } from "./figures.ts";

const PLAIN = 'rsync -aHAXS "$0/" "$1/"; sync -f "$1"';
const RANDOM = "openssl enc -aes-128-ctr -pbkdf2 -pass pass:$$ < /dev/zero 2> /dev/null";
/** Makes `$1` folders of `$2` files with `$3` bytes each. */
const FILL = `cd "$0"; for folder in $(seq $1); do
  mkdir $folder; ${RANDOM} | head -c $(($2 * $3)) | split -a 4 -b $3 - $folder/
done; sync -f .`;

async function seconds(work) {
  const began = performance.now();
  const failure = await work();
  if (failure) throw new Error(JSON.stringify(failure));
  return (performance.now() - began) / 1000;
}

async function inSandbox(work) {
  debianPackages(["rsync", "procps"]);
  const box = await startSandbox();
  return work(box).finally(box.stop);
}

async function onNewFileSystem(box, work) {
  const path = await newFileSystem(box, "xfs", "12G");
  return work(path).finally(() => box.shell('umount -l "$0"; rm "$0.img"', path));
}

async function firstPass({ runs }) {
  const figures = [];
  for (const [title, shape] of [
    ["100,000 files of 4 KiB", [20, 5000, 4096]],
    ["one file of 2 GiB", [1, 1, 2 ** 31]],
  ]) {
    const [ours, plain] = [[], []];
    await inSandbox(async (box) => {
      const source = await newFileSystem(box, "xfs", "12G");
      await box.shell(FILL, source, ...shape.map(String));
      for (let run = 0; run < runs; run++) {
        await onNewFileSystem(box, async (target) => {
          const pass = startCopy(box, source, target);
          await sleep(500);
          ours.push(await seconds(() => pass("first")).finally(pass.stop));
        });
        await onNewFileSystem(box, async (target) => plain.push(await seconds(() => box.shell(PLAIN, source, target))));
      }
    });
    figures.push(ratio(`A move's first pass, ${title}`, 1, [ours, plain], "s", "rsync"));
  }
  return figures;
}

function memory() {
  return inSandbox(async (box) => {
    const [source, target] = [await newFileSystem(box, "xfs", "12G"), await newFileSystem(box, "xfs", "12G")];
    await box.shell(FILL, source, "100", "10000", "1");
    const pass = startCopy(box, source, target);
    let most = 0;
    const sample = async () => {
      const sizes = (await box.run("ps", "-e", "-o", "rss=,comm=")).match(/\d+(?= (node|rsync|find))/g) ?? [];
      most = Math.max(most, sizes.reduce((sum, kib) => sum + Number(kib), 0) / 1024);
    };
    const timer = setInterval(sample, 500);
    const times = [await seconds(() => pass("first")), await seconds(() => pass("last"))];
    clearInterval(timer);
    const detail = `first pass ${times[0].toFixed(0)} s, last pass ${times[1].toFixed(0)} s`;
    return [amount("Peak memory of both pods together, with a million files", 1024, [most], "MiB", detail)];
  });
}

/** The downtime is the longest gap between two of the workload's records. */
async function downtime({ runs }) {
  const cleanUps = [];
  const [ours, plain] = [[], []];
  try {
    const { rig, boxes, kubelets } = await startEngineCluster(1, cleanUps);
    const [box] = boxes;
    const writer = await startWriter(rig, box.mkdir("records"), {
      template: { resources: { requests: { storage: "8Gi" } } },
    });
    const volumeOf = async (pod) => {
      const { uid } = (await rig.api.get("Pod", pod)).metadata;
      return box.mounts(`/var/lib/kubelet/pods/${uid}/volumes/kubernetes.io~csi/`)[0];
    };
    const hold = ({ metadata }) =>
      kubelets[0].runPod(`${rig.tenant}/${unique("pod")}`, {
        volumes: [{ name: "data", persistentVolumeClaim: { claimName: metadata.name } }],
        container: { volumeMounts: [{ name: "data", mountPath: "/data" }] },
      });
    async function gapDuring(work) {
      const from = writer.acknowledged().length - 1;
      await work();
      await isWhole(rig, writer.workload);
      const { length } = writer.acknowledged();
      await until("a record", () => writer.acknowledged().length > length);
      const times = writer
        .acknowledged()
        .slice(from)
        .map((record) => Number(record[3]));
      return Math.max(...times.slice(1).map((time, index) => time - times[index]));
    }
    await box.shell(FILL, await volumeOf(`${rig.tenant}/db-0`), "10", "512", String(2 ** 20));

    for (let run = 0; run < runs; run++) {
      const spare = await rig.provision({ size: "8Gi" });
      const holders = await Promise.all([writer.claim, spare.claim].map(hold));
      const [source, target] = await Promise.all(holders.map(({ key }) => volumeOf(key)));
      plain.push(
        await gapDuring(async () => {
          await rig.patch(writer.workload, { spec: { replicas: 0 } });
          await until("the pod to go", async () => !(await rig.api.get("Pod", `${rig.tenant}/db-0`)), { interval: 50 });
          await box.shell(PLAIN, source, target);
          await rig.patch(writer.workload, { spec: { replicas: 1 } });
        }),
      );
      await holders[1].delete();
      await rig.delete(spare.claim);
      await rig.gone(spare.pv);

      // The pod that still holds the volume keeps the move waiting after its first pass.
      const args = ["move", keyOf(writer.claim), "--to", run % 2 ? rig.className : "other", ...REAL_IMAGE, "--apply"];
      const old = await rig.bound(writer.claim);
      const command = startController(rig.env({ KUBECONFIG: rig.cluster.kubeconfig }), { args });
      await command.logged(/Stop that now/, { timeout: 600_000 });
      await box.shell(
        `cd "$0"; for file in $(ls */* | shuf -n 51); do ${RANDOM} | head -c 1M > $file; done; sync -f .`,
        source,
      );
      ours.push(await gapDuring(() => Promise.all([holders[0].delete(), command.exited])));
      if ((await command.exited) !== 0) throw new Error(command.lines.join("\n"));
      await rig.cli(["move", keyOf(writer.claim), "--finish", "--apply"]);
      await rig.gone(old);
    }
  } finally {
    await cleanUp(cleanUps)();
  }
  return [ratio("A move's downtime, 5 GiB with 1% changed", 0.2, [ours, plain], "s", "stopping and rsync")];
}

export const COPYING = { "first-pass": firstPass, "copy-memory": memory, downtime };
