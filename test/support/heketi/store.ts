import { newId, refuse } from "./replies.ts";

const KIB_PER_GIB = 2 ** 20;

/** Heketi's database. A volume with `pending` set ("create" or "delete") is hidden from every read. */
export class Store {
  clusters = new Map();
  nodes = new Map();
  /** File volumes, block-hosting ones included. */
  files = new Map();
  blocks = new Map();
  history = [];
  passwords = [];

  addCluster({ id = newId(), hosts, deviceGib }) {
    const nodes = hosts.map((host, index) => ({
      id: newId(),
      host,
      zone: index + 1,
      cluster: id,
      online: true,
      device: newId(),
      totalGib: deviceGib,
      usedGib: 0,
      bricks: new Set(),
    }));
    for (const node of nodes) this.nodes.set(node.id, node);
    const cluster = { id, nodes, block: true, file: true, names: new Set(), hostingWithRoom: new Set() };
    this.clusters.set(id, cluster);
    return cluster;
  }

  /** The clusters that a request may use. */
  candidates(ids) {
    if (!ids?.length) return [...this.clusters.values()];
    return ids.map((id) => this.clusters.get(id) ?? refuse(400, `Cluster id ${id} not found`));
  }

  /** Takes room for one brick on each of `count` nodes, or returns nothing. */
  allocate(cluster, volume, count, gib) {
    const nodes = cluster.nodes
      .filter((node) => node.online && node.totalGib - node.usedGib >= gib)
      .sort((a, b) => a.usedGib - b.usedGib)
      .slice(0, count);
    if (nodes.length < count) return undefined;
    return nodes.map((node) => {
      const id = newId();
      const path = `/var/lib/heketi/mounts/vg_${node.device}/brick_${id}/brick`;
      const brick = { id, path, device: node.device, node: node.id, volume, size: Math.ceil(gib * KIB_PER_GIB) };
      node.usedGib += brick.size / KIB_PER_GIB;
      node.bricks.add(brick);
      return brick;
    });
  }

  free(bricks) {
    for (const brick of bricks) {
      const node = this.nodes.get(brick.node);
      node.usedGib -= brick.size / KIB_PER_GIB;
      node.bricks.delete(brick);
    }
  }

  record(event, { id, name, kind, size }) {
    this.history.push({ event, id, name, kind, size });
  }

  visibleIds(volumes, cluster) {
    const shown = [...volumes.values()].filter((one) => !one.pending && (!cluster || one.cluster === cluster));
    return shown.map(({ id }) => id).sort();
  }

  describeCluster({ id, nodes, block, file }) {
    const [volumes, blockvolumes] = [this.files, this.blocks].map((all) => this.visibleIds(all, id));
    return { id, nodes: nodes.map((node) => node.id).sort(), volumes, block, file, blockvolumes };
  }

  describeNode({ id, host, zone, cluster, online, device, totalGib, usedGib, bricks }) {
    const [total, used] = [totalGib * KIB_PER_GIB, usedGib * KIB_PER_GIB];
    const storage = { total, free: total - used, used };
    return {
      zone,
      hostnames: { manage: [`gluster${zone}.example.test`], storage: [host] },
      cluster,
      id,
      state: online ? "online" : "offline",
      devices: [{ name: "/dev/sdb", storage, id: device, state: "online", bricks: [...bricks] }],
    };
  }
}
