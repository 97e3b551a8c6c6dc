import { beforeAll, expect, onTestFinished, test } from "vitest";
import { PATIENTLY } from "../support/guest/node.ts";
import { PORTALS } from "../support/guest/targets.ts";
import { keyOf } from "../support/rig.ts";
import { until } from "../support/wait.ts";
import { eventOn, iscsiClaim, loggedOut, metricIs, problemsOf } from "./claims.ts";

export function iscsiRecovery(lab) {
  /** Loses every portal until the pod's write has failed. Linux would otherwise wait for up to two minutes. */
  async function failWrite(pod) {
    onTestFinished(() => lab.targets.restore(...PORTALS));
    await lab.guest.shell(`
      multipathd disablequeueing maps
      for session in /sys/class/iscsi_session/*; do echo 1 > $session/recovery_tmo; done`);
    await lab.targets.lose(...PORTALS);
    await expect(pod.shell("mkdir /data/lost; sync -f /data; sync /data/lost; touch /data/late")).rejects.toThrow();
  }
  async function withNote(claim) {
    const pod = await lab.runPod({ data: claim });
    await pod.shell("echo kept > /data/note; sync -f /data");
    return pod;
  }
  const expectWhole = async (pod) =>
    expect(await pod.shell("date > /data/new; sync -f /data; cat /data/note")).toBe("kept");

  beforeAll(() => lab.hello.pod.delete().then(() => loggedOut(lab, lab.hello.pv)), PATIENTLY.timeout);

  test("with Debian's own settings it is foretold and reported, and the next pod has its data", async () => {
    await lab.guest.shell("rm /etc/multipath/conf.d/stowage.conf; systemctl restart multipathd");
    const { claim, pv } = await iscsiClaim(lab);
    const first = await withNote(claim);
    const onePath = /has 3 portals but is mounted through one path/;
    await Promise.all([claim, first].map((object) => eventOn(lab, object, "VolumeConditionAbnormal", onePath)));
    await metricIs(lab, "degraded_mounts", 1);
    const isOfNode = ({ code }) => code === "iscsi";
    const { detail, fix } = (await problemsOf(lab, ["doctor"], (all) => all.some(isOfNode))).find(isOfNode);
    expect(detail).toContain("find_multipaths");

    await failWrite(first);
    await Promise.all(
      [claim, first].map((object) => eventOn(lab, object, "VolumeConditionAbnormal", /xfs file system has shut down/)),
    );
    await metricIs(lab, "broken_mounts", 1);
    await problemsOf(lab, ["explain", keyOf(claim)], ([one]) => /has shut down/.test(one?.detail));
    await lab.targets.restore(...PORTALS);
    await lab.guest.shell(fix.split("On the node, run: ")[1]);
    await first.delete();
    await loggedOut(lab, pv);

    const second = await lab.runPod({ data: claim });
    await expectWhole(second);
    await problemsOf(lab, ["doctor"], (problems) => problems.length === 0);
    await second.delete();
    await loggedOut(lab, pv);
  });

  // A Deployment makes its next pod before the last has gone, so kubelet never lets go of the volume.
  test("a successor that comes early waits, and has its data, also the second time", async () => {
    const { claim, pv } = await iscsiClaim(lab, { fstype: "ext4" });
    const first = await withNote(claim);
    await failWrite(first);
    await eventOn(lab, first, "VolumeConditionAbnormal", /ext4 file system has turned read-only/);
    const second = await lab.createPod({ data: claim });
    await first.delete();
    await eventOn(lab, claim, "VolumeConditionAbnormal", /cannot be mounted afresh: no working device/);
    await lab.targets.restore(...PORTALS);
    await expectWhole(await second.started());

    await lab.guest.shell(
      `set -- $(findmnt -nro SOURCE,TARGET | grep "iscsi/$1"); mount -o remount,errors=remount-ro $2
      echo test > /sys/fs/ext4/$(basename $(realpath $1))/trigger_fs_error`,
      pv.metadata.name,
    );
    await expect(second.shell("touch /data/late")).rejects.toThrow();
    // This pod may have been warned of a path that was slow to return, which is not the warning that holds back the next.
    await eventOn(lab, second, "VolumeConditionAbnormal", /ext4 file system has turned read-only/);
    const third = await lab.createPod({ data: claim });
    const isExplained = ([one]) => /mounts it afresh once the pods that had it are gone/.test(one?.fix);
    await problemsOf(lab, ["explain", "--pod", third.key], isExplained);
    await second.delete();
    await expectWhole(await third.started());
    await metricIs(lab, "broken_mounts", 0);

    await third.delete();
    await loggedOut(lab, pv);
    const leftOver = () => lab.guest.shell("ls -A /var/lib/kubelet/plugins/*/remounts");
    await until("the plugin to clear up", async () => (await leftOver()) === "", PATIENTLY);
    await expectWhole(await lab.runPod({ data: claim }).then((pod) => (onTestFinished(pod.delete), pod)));
  });

  test("one that failed and lost its pod while the plugin was away is mounted afresh for the next", async () => {
    const { claim, pv } = await iscsiClaim(lab);
    const first = await withNote(claim);
    const signalPlugin = (signal) => lab.guest.shell(`pkill -${signal} -f 'bin/stowage node$'`);
    await signalPlugin("STOP");
    const target = await lab.guest.shell('findmnt -nro TARGET | grep "iscsi/$1"', pv.metadata.name);
    await lab.guest.shell('xfs_io -x -c shutdown "$1"', target);
    const second = await lab.createPod({ data: claim });
    await first.delete();
    const isExplained = ([one]) =>
      /first stop every pod .* umount \/var\/lib\/kubelet\/plugins\/kubernetes.io\/iscsi/.test(one?.fix);
    await problemsOf(lab, ["explain", "--pod", second.key], isExplained).finally(() => signalPlugin("KILL"));
    await expectWhole(await second.started());
    await second.delete();
    await loggedOut(lab, pv);
  });
}
