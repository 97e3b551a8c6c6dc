import { CONFLICT, newId, notFound, refuse, validate } from "./replies.ts";

const DISPERSIONS = ["2+1", "4+2", "8+3", "8+4"];

export const added = (bricks) => bricks.map(({ id }) => ({ id, description: "Add brick" }));

function layoutOf({ type, replicate, disperse }) {
  if (type === "replicate") return { bricks: replicate.replica, data: 1 };
  if (type === "disperse") return { bricks: disperse.data + disperse.redundancy, data: disperse.data };
  return { bricks: 1, data: 1 };
}

function durabilityOf({ type, replicate, disperse } = {}) {
  return {
    type: type || "none",
    replicate: type === "replicate" ? { replica: replicate?.replica || 2 } : {},
    disperse: type === "disperse" ? { data: 4, redundancy: 2, ...disperse } : {},
  };
}

function validateCreate(body) {
  validate(body, { required: "size" });
  if (body.gid < 0) refuse(400, "Bad group id less than zero");
  if (body.gid >= 2 ** 31 - 1) refuse(400, "Bad group id equal or greater than 2**32");
  const durability = durabilityOf(body.durability);
  const { type, replicate, disperse } = durability;
  if (!["none", "replicate", "disperse"].includes(type)) refuse(400, "Unknown durability type");
  if (body.snapshot?.enable && !(body.snapshot.factor >= 1 && body.snapshot.factor <= 100)) {
    refuse(400, "Invalid snapshot factor");
  }
  if (replicate.replica > 3) refuse(400, "Invalid replica value");
  const dispersion = `${disperse.data}+${disperse.redundancy}`;
  if (type === "disperse" && !DISPERSIONS.includes(dispersion)) {
    refuse(400, `Invalid dispersion combination: ${dispersion}`);
  }
  const { data } = layoutOf(durability);
  if (body.size < data) {
    refuse(
      400,
      `Requested volume size (${body.size} GB) is smaller than the minimum supported volume size (${data * 2 ** 20})`,
    );
  }
}

export class FileVolumes {
  constructor(store, jobs, settings) {
    Object.assign(this, { store, jobs, settings });
  }

  /** Places a pending volume in the first cluster that takes it. */
  reserve(request, clusters) {
    const problems = [];
    for (const cluster of clusters) {
      try {
        return this.#reserveIn(cluster, request);
      } catch (error) {
        problems.push({ cluster: cluster.id, text: error.message });
      }
    }
    if (problems.length === 1 || problems.every(({ text }) => text === "No space")) throw new Error(problems[0].text);
    const lines = problems.map(({ cluster, text }) => `Cluster ${cluster}: ${text}`);
    throw new Error(["No eligible cluster for volume", ...lines].join("\n"));
  }

  #reserveIn(cluster, request) {
    const id = newId();
    const { size, gid, block } = request;
    const name = request.name || `vol_${id}`;
    const { maxVolumes } = this.settings;
    if (!(block ? cluster.block : cluster.file)) throw new Error("Cluster does not support requested volume type");
    if (cluster.names.has(name)) throw new Error(`Volume name '${name}' already in use`);
    if (cluster.names.size >= maxVolumes) {
      throw new Error(`Cluster has ${cluster.names.size} volumes and limit is ${maxVolumes}`);
    }
    const durability = durabilityOf(request.durability);
    const layout = layoutOf(durability);
    const bricks = this.store.allocate(cluster, id, layout.bricks, size / layout.data);
    if (!bricks) throw new Error("No space");
    const options = request.glustervolumeoptions ?? [];
    const snapshot = request.snapshot?.enable ? request.snapshot : { enable: false, factor: 1 };
    const volume = { id, name, kind: block ? "hosting" : "file", size, gid, durability, options, snapshot, bricks };
    this.store.files.set(id, Object.assign(volume, { cluster: cluster.id, pending: "create" }));
    cluster.names.add(name);
    return volume;
  }

  discard(volume) {
    if (!this.store.files.delete(volume.id)) return;
    this.store.free(volume.bricks);
    const cluster = this.store.clusters.get(volume.cluster);
    cluster.names.delete(volume.name);
    cluster.hostingWithRoom.delete(volume);
  }

  #creation(type, volume) {
    return {
      type,
      changes: [...added(volume.bricks), { id: volume.id, description: "Add volume" }],
      location: `/volumes/${volume.id}`,
      work: () => this.settings.hooks.create?.(volume),
      commit: () => {
        volume.pending = undefined;
        this.store.record("created", volume);
      },
      undo: () => this.discard(volume),
    };
  }

  create({ body, fault }) {
    validateCreate(body);
    const clusters = this.store.candidates(body.clusters);
    return this.jobs.start("Failed to allocate new volume", fault, () =>
      this.#creation("create-volume", this.reserve(body, clusters)),
    );
  }

  clone({ id, body, fault }) {
    const { kind, size, gid, durability, cluster } = this.store.files.get(id) ?? notFound();
    return this.jobs.start(`Failed clone volume ${id}`, fault, () => {
      if (kind === "hosting") throw new Error("Cloning of block hosting volumes is not supported");
      const copy = this.reserve({ name: body?.name, size, gid, durability }, this.store.candidates([cluster]));
      return this.#creation("clone-volume", copy);
    });
  }

  expand({ id, body, fault }) {
    validate(body, { required: "expand_size" });
    const volume = this.store.files.get(id) ?? notFound();
    return this.jobs.start("Failed to allocate volume expansion", fault, () => {
      const layout = layoutOf(volume.durability);
      if (body.expand_size < layout.data) throw new Error("Minimum brick size limit reached.  Out of space.");
      const cluster = this.store.clusters.get(volume.cluster);
      const bricks = this.store.allocate(cluster, id, layout.bricks, body.expand_size / layout.data);
      if (!bricks) throw new Error("Maximum number of bricks reached.");
      return {
        type: "expand-volume",
        changes: [...added(bricks), { id, description: "Expand volume" }],
        location: `/volumes/${id}`,
        work: () => this.settings.hooks.expand?.(volume, body.expand_size),
        commit: () => {
          volume.size += body.expand_size;
          volume.bricks.push(...bricks);
          this.store.record("expanded", volume);
        },
        undo: () => this.store.free(bricks),
      };
    });
  }

  remove({ id, fault }) {
    const volume = this.store.files.get(id) ?? notFound();
    if (volume.name === "heketidbstorage") refuse(409, "Cannot delete volume containing the Heketi database");
    if (volume.blocks?.size > 0) refuse(409, "Cannot delete a block hosting volume containing block volumes");
    return this.jobs.start("Failed to set up volume delete", fault, () => {
      if (volume.pending) throw new Error(CONFLICT);
      volume.pending = "delete";
      return {
        type: "delete-volume",
        changes: [
          ...volume.bricks.map((brick) => ({ id: brick.id, description: "Delete brick" })),
          { id, description: "Delete volume" },
        ],
        work: () => this.settings.hooks.delete?.(volume),
        commit: () => {
          this.discard(volume);
          this.store.record("deleted", volume);
        },
        undo: () => (volume.pending = undefined),
      };
    });
  }

  describe(id) {
    const volume = this.store.files.get(id);
    if (!volume || volume.pending) notFound();
    const { size, name, durability, gid, snapshot, cluster, bricks } = volume;
    const hosts = this.store.clusters.get(cluster).nodes.map((node) => node.host);
    const options = { "backup-volfile-servers": hosts.slice(1).join(",") };
    const hosting = volume.kind === "hosting";
    return {
      size,
      name,
      durability,
      gid: gid || undefined,
      glustervolumeoptions: ["", ...volume.options, ""],
      block: hosting || undefined,
      snapshot,
      id,
      cluster,
      mount: { glusterfs: { hosts, device: `${hosts[0]}:${name}`, options } },
      blockinfo: hosting
        ? { freesize: volume.free, reservedsize: volume.reserved, blockvolume: this.store.visibleIds(volume.blocks) }
        : {},
      bricks,
    };
  }
}
