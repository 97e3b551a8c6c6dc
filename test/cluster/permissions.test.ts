import { shippedRbac } from "../support/rbac.ts";
import { scenario } from "../support/scenario.ts";
import { until } from "../support/wait.ts";

const RULES = shippedRbac("any").flatMap(({ kind, rules = [] }) => rules.map((rule, index) => ({ kind, index, rule })));

const without = (kind, index) => (objects) =>
  objects.map((object) => (object.kind === kind ? { ...object, rules: object.rules.toSpliced(index, 1) } : object));

/** A replica is ready without these rules. The features that use them have tests of their own. */
const isOptional = ({ resources }) =>
  /^(clusterrolebindings|cnsvsphere|volumegroup|volumesnapshotclasses)/.test(resources[0]);

for (const { kind, index, rule } of RULES.filter((one) => !isOptional(one.rule))) {
  scenario(
    `without the ${kind}'s rule for ${rule.resources}, the replica says what is missing`,
    async ({ stage, expect }) => {
      const rig = await stage({ rbac: without(kind, index), start: false });
      const stowage = rig.spawn();
      const [plural, subresource] = rule.resources[0].split("/");
      const resource = [plural, rule.apiGroups[0]].filter(Boolean).join(".") + (subresource ? `/${subresource}` : "");
      const scope = kind === "Role" ? `in namespace ${rig.namespace}` : "at cluster scope";
      const complaints = rule.verbs.map((verb) => `missing permission to ${verb} ${resource} ${scope}`);

      for (const complaint of complaints) await stowage.logged(new RegExp(complaint));
      const { status, text } = await stowage.http("/readyz");
      expect(status).toBe(503);
      for (const complaint of complaints) expect(text).toContain(complaint);
      expect((await stowage.http("/healthz")).status).toBe(200);
    },
  );
}

scenario("a missing permission is explained on waiting claims, and granting it needs no restart", async ({ stage }) => {
  const { index } = RULES.find(({ rule }) => rule.resources.includes("storageclasses"));
  const rig = await stage({ rbac: without("ClusterRole", index), start: false });
  const claim = await rig.claim();
  rig.spawn();
  await rig.event(claim, "HoldingOff", /missing permission to list storageclasses/);
  await until("the start-up check's event", async () =>
    (await rig.api.list("Event", rig.namespace)).some(({ reason }) => reason === "MissingPermission"),
  );

  const role = shippedRbac(rig.namespace).find(({ kind }) => kind === "ClusterRole");
  await rig.patch(role, { rules: role.rules });
  await rig.bound(claim);
  await rig.stowage.ready();
});
