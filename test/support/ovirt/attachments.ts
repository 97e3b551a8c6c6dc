import { cannot, fault, flag, IN_PROGRESS, isBlock, notFound, titled } from "./wire.ts";

/** Which VM holds which disk. */
export class Attachments {
  #engine;
  #disks;

  constructor(engine, disks) {
    this.#engine = engine;
    this.#disks = disks;
  }

  get(vmId, diskId) {
    const attachment = this.#disks.all.get(diskId)?.attachments.get(vmId);
    if (!attachment || this.#engine.vms.get(vmId)?.isHidden) throw notFound();
    return attachment;
  }

  /** Resolves with the disk's id. */
  async attach(vmId, body) {
    if (!body.interface) throw fault(400, "[Interface is required]");
    const disk = body.disk?.id ? this.#disks.all.get(body.disk.id) : this.#disks.create(body.disk ?? {});
    if (!disk) throw cannot(400, "attach", "The specified disk does not exist.");
    if (body.disk.id) this.#validate(disk, vmId);
    const discards = flag(body.pass_discard, false);
    if (discards) this.#needDiscard(disk);
    // The engine locks no shareable disk for an attach, and such a disk is meant to have other holders.
    const [locks, otherHolders] = disk.shareable ? [0, 0] : [1, disk.holders.length];
    disk.engineLocks += locks;
    try {
      const active = flag(body.active, false);
      const readOnly = flag(body.read_only, false);
      const attachment = { active, readOnly, interface: body.interface, ...(discards && { discards }) };
      await this.link(disk, vmId, attachment, { byClient: { otherHolders } });
    } finally {
      disk.engineLocks -= locks;
    }
    return disk.id;
  }

  async update(vmId, diskId, body) {
    const attachment = this.get(vmId, diskId);
    const disk = this.#disks.get(diskId);
    if (disk.status === "locked" || disk.engineLocks) throw cannot(409, "edit", IN_PROGRESS);
    const active = flag(body.active, attachment.active);
    const readOnly = flag(body.read_only, attachment.readOnly);
    if (active !== attachment.active) {
      this.#needVm("edit", vmId, ["up", "down", "paused"]);
      await this.#plug(active, disk, vmId);
    }
    attachment.active = active;
    if (readOnly !== attachment.readOnly && attachment.active && this.#engine.vms.get(vmId).status !== "down") {
      throw cannot(409, "edit", "At least one of the VMs is not down.");
    }
    attachment.readOnly = readOnly;
    this.#disks.grow(disk, Number(body.disk?.provisioned_size ?? disk.size));
  }

  async detach(vmId, diskId, query) {
    if (!flag(query.detach_only, true)) return this.#disks.remove(this.#disks.get(diskId));
    this.#needVm("detach", vmId, ["up", "down"]);
    const disk = this.#disks.all.get(diskId);
    if (!disk?.attachments.has(vmId)) throw cannot(400, "detach", "The disk is not attached to the VM.");
    if (disk.inSnapshot) throw cannot(409, "detach", "The disk is already configured in a snapshot.");
    await this.unlink(disk, vmId, { byClient: { wasRunning: this.#engine.vms.get(vmId).status !== "down" } });
  }

  async link(disk, vmId, attachment, note) {
    disk.attachments.set(vmId, attachment);
    try {
      if (attachment.active) await this.#plug(true, disk, vmId);
    } catch (error) {
      disk.attachments.delete(vmId);
      throw error;
    }
    this.#disks.record("attached", disk, vmId, note);
  }

  async unlink(disk, vmId, note) {
    if (disk.attachments.get(vmId).active) await this.#plug(false, disk, vmId);
    disk.attachments.delete(vmId);
    this.#disks.record("detached", disk, vmId, note);
  }

  #validate(disk, vmId) {
    if (disk.engineLocks) throw cannot(409, "attach", IN_PROGRESS);
    if (disk.status === "illegal") throw cannot(400, "attach", "The disk is in an illegal state.");
    if (disk.status === "locked") throw cannot(409, "attach", `The following disks are locked: ${disk.name}.`);
    this.#needVm("attach", vmId, ["up", "down", "paused"]);
    if (disk.attachments.has(vmId)) throw cannot(409, "attach", "The disk is already attached to VM.");
    if (disk.holders.length > 0 && !disk.shareable) {
      throw cannot(409, "attach", "The disk is not shareable and is already attached to a VM.");
    }
    this.#disks.needActiveDomain(
      "attach",
      this.#engine.domains.find(({ id }) => id === disk.domainId),
    );
  }

  #needDiscard({ name, domainId, wipes }) {
    const domain = this.#engine.domains.find(({ id }) => id === domainId);
    if (!isBlock(domain)) return;
    if (!domain.supportsDiscard) throw cannot(400, "attach", `Enable discard for ${name} is not supported.`);
    if (wipes) throw cannot(400, "attach", `The storage of ${domain.name} doesn't support securely discarding.`);
  }

  #needVm(verb, vmId, statuses) {
    const vm = this.#engine.vms.get(vmId);
    if (!vm || vm.isHidden) throw cannot(400, verb, "VM is not found.");
    if (statuses.includes(vm.status)) return;
    throw fault(409, `[Cannot ${verb} Virtual Disk because the VM is in ${titled(vm.status)} status.]`);
  }

  async #plug(isIn, disk, vmId) {
    try {
      await this.#engine.hooks[isIn ? "plugged" : "unplugged"]?.(disk, this.#engine.vms.get(vmId));
    } catch (error) {
      disk.error = error;
      throw fault(400, `[Failed to hot-${isIn ? "plug" : "unplug"} disk]`);
    }
  }
}
