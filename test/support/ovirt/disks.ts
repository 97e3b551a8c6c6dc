import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { cannot, fault, flag, GIB, IN_PROGRESS, isBlock, MIB, notFound, titled } from "./wire.ts";

const BLOCK_CAP_GIB = 8192;
const roundUp = (bytes, unit) => Math.ceil(bytes / unit) * unit;

/** To the engine, a copy that stands for a snapshot is a disk like any other. Tests count the two apart. */
export const isSnapshot = ({ name }) => name.startsWith("stowage-snapshot-");

/** Disks and their storage tasks. */
export class Disks {
  all = new Map();
  history = [];
  /** How the next tasks of each kind end, if not well. */
  endings = { create: [], grow: [], remove: [] };
  /** Tasks end only once this has resolved. */
  gate = Promise.resolve();
  #engine;

  constructor(engine) {
    this.#engine = engine;
  }

  record(event, { id, name, size }, vmId, more) {
    this.history.push({
      event: isSnapshot({ name }) ? `snapshot ${event}` : event,
      id,
      name,
      size,
      ...(vmId && { vmId }),
      ...more,
    });
  }

  get(id) {
    const disk = this.all.get(id.toLowerCase());
    if (!disk) throw notFound();
    return disk;
  }

  add({ id = randomUUID(), domain = this.#engine.domains[0], ...fields }) {
    const disk = {
      id: id.toLowerCase(),
      name: "",
      size: GIB,
      status: "ok",
      format: "raw",
      sparse: true,
      shareable: false,
      contentType: "data",
      wipes: false,
      ...fields,
      imageId: fields.imageId ?? randomUUID(),
      domainId: domain.id,
      /** By VM id. */
      attachments: new Map(),
      get holders() {
        return [...this.attachments.keys()];
      },
      /** The engine's own lock, which can outlive the `locked` status. */
      engineLocks: 0,
    };
    this.all.set(disk.id, disk);
    return disk;
  }

  create(body) {
    const missing = ["provisioned_size", "format"].filter((name) => body[name] === undefined);
    if (missing.length > 0) throw fault(400, `Disk [${missing.join(", ")}] required for add`, "Incomplete parameters");
    const domain = this.#domainNamed(body.storage_domains?.storage_domain?.[0]);
    const wanted = {
      id: body.id,
      imageId: body.image_id,
      name: body.alias ?? body.name ?? "",
      description: body.description,
      size: Number(body.provisioned_size),
      format: body.format,
      sparse: flag(body.sparse, true),
      shareable: flag(body.shareable, false),
      wipes: flag(body.wipe_after_delete, domain.wipes),
      profile: this.#profileOf("add", domain, body.disk_profile),
    };
    this.#validate(wanted, domain, body.backup === "incremental");
    const existing = this.all.get(wanted.id);
    if (existing) return Object.assign(existing, { status: "locked", corrupted: true });

    const ending = this.endings.create.shift();
    const disk = this.add({ ...wanted, domain });
    this.record("created", disk);
    this.#task(disk, async () => {
      if (ending === "vanish") return this.discard(disk, "vanished");
      if (ending) return ending;
      disk.size = this.#rounded(disk, disk.size);
      await this.#engine.hooks.created?.(disk);
    });
    return disk;
  }

  /**
   * The copy gets an id that the caller is not told, and its source's description and flags, but never its profile.
   * Both disks are locked meanwhile.
   */
  copy(source, { storage_domain: wanted, disk_profile: asked, disk: { alias = source.name } = {} }) {
    if (source.status === "locked" || source.engineLocks) throw cannot(409, "copy", IN_PROGRESS);
    if (this.#activeVms(source).some(({ status }) => status !== "down")) {
      throw cannot(409, "copy", "The disk is plugged to non-Down VMs.");
    }
    const domain = this.#domainNamed(wanted);
    this.needActiveDomain("copy", domain);
    this.#needRoom("copy", domain, source.sparse ? MIB : source.size, source.size);
    const profile = this.#profileOf("copy", domain, asked);
    const { description, size, sparse, shareable, wipes } = source;
    const format = sparse && isBlock(domain) ? "cow" : source.format;
    if (shareable) this.#needShareable("copy", domain, format);
    const inherited = { description, size, format, sparse, shareable, wipes };
    const ending = this.endings.create.shift();
    const disk = this.add({ name: alias, ...inherited, domain, profile, sourceId: source.id });
    this.record("created", disk);
    this.#task(source, () => undefined);
    this.#task(disk, async () => {
      if (ending) return ending === "vanish" ? this.discard(disk, "vanished") : ending;
      await this.#engine.hooks.created?.(disk);
    });
  }

  update(disk, body) {
    const shareable = flag(body.shareable, disk.shareable);
    if (shareable && !disk.shareable) this.#needShareable("edit", this.#domainOf(disk), disk.format);
    this.grow(disk, Number(body.provisioned_size ?? disk.size), body.disk_profile?.id);
    const description = body.description ?? disk.description;
    Object.assign(disk, { description, shareable, wipes: flag(body.wipe_after_delete, disk.wipes) });
  }

  /** Any update is a task, and one that fails ends in `ok` too. */
  grow(disk, bytes = disk.size, profileId?) {
    if (disk.status === "locked" || disk.engineLocks) throw cannot(409, "edit", IN_PROGRESS);
    if (bytes < disk.size) throw cannot(400, "edit", "New disk size must be larger than the current disk size.");
    if (!/^[\p{L}\d._-]{0,255}$/u.test(disk.name) || !/^[\p{ASCII}\p{L}]{0,500}$/u.test(disk.description ?? "")) {
      throw cannot(400, "edit", "The alias or the description holds characters that are not allowed.");
    }
    const busy = this.#activeVms(disk).find(({ status }) => !["up", "down", "suspended"].includes(status));
    if (busy) throw fault(409, `[Cannot edit Virtual Disk because the VM is in ${titled(busy.status)} status.]`);
    this.#needRoom("edit", this.#domainOf(disk), disk.sparse ? 0 : bytes - disk.size, bytes);
    const profile = profileId && this.#domainOf(disk).profiles.find(({ id }) => id === profileId);
    if (profileId && !profile) throw cannot(400, "edit", "The Disk Profile doesn't match the Storage Domain.");
    const fails = (bytes > disk.size || profile) && this.endings.grow.shift();
    this.#task(disk, async () => {
      if (profile && !fails) disk.profile = profile;
      if (fails || bytes === disk.size) return;
      const size = this.#rounded(disk, bytes);
      await this.#engine.hooks.grown?.({ ...disk, size });
      disk.size = size;
      this.record("expanded", disk);
    });
  }

  /** Like the engine, it destroys a disk that is attached to a stopped VM, or is inactive, without a word. */
  remove(disk) {
    if (disk.status === "locked" || disk.engineLocks) throw cannot(409, "remove", IN_PROGRESS);
    if (this.#activeVms(disk).some(({ status }) => status !== "down")) {
      throw cannot(409, "remove", "At least one of the VMs is not down.");
    }
    this.needActiveDomain("remove", this.#domainOf(disk));
    const ending = this.endings.remove.shift();
    this.#task(disk, () => ending ?? this.discard(disk, "deleted"));
  }

  async discard(disk, event) {
    await this.#engine.hooks.removed?.(disk);
    this.all.delete(disk.id);
    this.record(event, disk);
  }

  needActiveDomain(verb, { status }) {
    if (status !== "active") throw cannot(409, verb, `The relevant Storage Domain's status is ${titled(status)}.`);
  }

  /** `work` resolves with the status to end in, if that is not `ok`. A hook that throws leaves the disk illegal. */
  async #task(disk, work) {
    disk.status = "locked";
    disk.engineLocks++;
    await sleep(this.#engine.lockMs, undefined, { ref: false });
    await this.gate;
    try {
      disk.status = (await work()) ?? "ok";
    } catch (error) {
      Object.assign(disk, { status: "illegal", error });
    }
    if (this.#engine.lingerMs) await sleep(this.#engine.lingerMs, undefined, { ref: false });
    disk.engineLocks--;
  }

  #validate({ id, imageId, size, format, sparse, shareable }, domain, isIncremental) {
    if (!["raw", "cow"].includes(format)) throw fault(400, `${format} is not a member of DiskFormat`, "Invalid value");
    this.needActiveDomain("add", domain);
    if (format === "raw" ? isIncremental || (sparse && isBlock(domain)) : !sparse && !isIncremental) {
      const pair = `${format.toUpperCase()} ${sparse ? "Sparse" : "Preallocated"}`;
      throw cannot(409, "add", `Disk configuration (${pair}) is incompatible with the storage domain type.`);
    }
    if (domain.type !== "data") throw cannot(400, "add", "Storage Domain type is illegal.");
    this.#needRoom("add", domain, sparse ? (isBlock(domain) ? GIB : MIB) : size, size);
    if (shareable) this.#needShareable("add", domain, format);
    if ([...this.all.values()].some((disk) => disk.imageId === imageId)) {
      if (!this.#isAtLeast("4.4.7")) throw fault(400, "[Internal Engine Error]");
      throw cannot(409, "add", "One of the Template Images already exists.");
    }
    if (this.all.has(id) && this.#isAtLeast("4.5.2")) {
      throw cannot(
        409,
        "add",
        `The id ${id} is already used by the following existing disk: ${this.all.get(id).name}.`,
      );
    }
    if (!(size > 0)) throw cannot(400, "add", "The disk size has to be greater than 0.");
  }

  #needShareable(verb, { storage }, format) {
    if (storage === "glusterfs") throw cannot(409, verb, "Shareable disks are not supported on Gluster domains.");
    if (format === "cow") throw cannot(409, verb, "Its volume format is not supported for shareable disk.");
  }

  #profileOf(verb, domain, asked) {
    const profile = domain.profiles.find(({ id }) => id === (asked?.id ?? id));
    if (!profile) throw cannot(400, verb, `Cannot find a disk profile defined on storage domain ${domain.id}.`);
    return profile;
  }

  #needRoom(verb, domain, allocated, size) {
    if (domain.availableGib < domain.blockerGib || domain.availableGib * GIB < allocated) {
      throw cannot(409, verb, `Low disk space on Storage Domain ${domain.name}.`);
    }
    if (isBlock(domain) && size > BLOCK_CAP_GIB * GIB) {
      throw fault(409, `[Cannot create disk more than ${BLOCK_CAP_GIB} GiB]`);
    }
  }

  #domainNamed(wanted) {
    if (!wanted) throw cannot(400, "add", "Storage Domain hasn't been specified.");
    const domain = this.#engine.domains.find(({ id, name }) => (wanted.id ? id === wanted.id : name === wanted.name));
    if (!domain) throw fault(404, `Entity not found: ${wanted.id ?? wanted.name}`);
    return domain;
  }

  #domainOf(disk) {
    return this.#engine.domains.find(({ id }) => id === disk.domainId);
  }

  #activeVms(disk) {
    return disk.holders.filter((id) => disk.attachments.get(id).active).map((id) => this.#engine.vms.get(id));
  }

  #rounded(disk, bytes) {
    return roundUp(bytes, disk.format === "raw" && isBlock(this.#domainOf(disk)) ? 128 * MIB : 4096);
  }

  #isAtLeast(version) {
    return this.#engine.version.localeCompare(version, "en", { numeric: true }) >= 0;
  }
}
