import { BaseSequencer } from "vitest/node";

/** The unit tests go last, since their many short files leave no core idle at the end. */
const PROJECTS = ["openstack", "system", "cluster", "unit"];
/** These begin first in their project. Vitest would take a small file for a quick one, and end with it running alone. */
const SLOW = /crash|csi|pods|failover|kills|package|conformance|release|there-and-back/;

export class FileOrder extends BaseSequencer {
  async sort(files) {
    const rank = ({ project, moduleId }) =>
      2 * PROJECTS.indexOf(project.name) + (SLOW.test(moduleId.slice(this.ctx.config.root.length)) ? 0 : 1);
    return (await super.sort(files)).toSorted((one, other) => rank(one) - rank(other));
  }
}
