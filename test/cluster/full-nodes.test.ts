import { inject } from "vitest";
import { addMachine, requestAttachment } from "../support/machines.ts";
import { deployProxied } from "../support/proxy-rig.ts";
import { scenario } from "../support/scenario.ts";

scenario("only a full VM gives an attachment the code on which kubelet fails its pod", async ({ stage, expect }) => {
  const rig = await deployProxied(inject("cluster"), { backend: "ovirt" }, stage);
  const [{ pv }, { node }] = await Promise.all([rig.provision(), addMachine(rig)]);
  let refusal = "Maximum PCI devices exceeded.";
  rig.storage.intercept(({ method, path }) => {
    const text = JSON.stringify({ reason: "Operation Failed", detail: `[Cannot attach Virtual Disk. ${refusal}]` });
    const isAttach = method === "POST" && path.endsWith("/diskattachments");
    return refusal && isAttach && { answer: { status: 409, type: "application/json", text } };
  });
  const attachment = await requestAttachment(rig, pv, node);
  const codeOfRefusal = async () => {
    const { status } = await rig.when(attachment, (latest) => latest.status.attachError?.message.includes(refusal));
    return status.attachError.errorCode;
  };
  expect(await codeOfRefusal()).toBe(8);
  refusal = "Low disk space on Storage Domain nfs.";
  expect(await codeOfRefusal()).toBeUndefined();
  refusal = "";
  await rig.when(attachment, ({ status }) => status.attached && !status.attachError);
});
