// The engine's JSON: numbers and booleans are strings, absent values are left out, and an empty list is `{}`.
export const API = "/ovirt-engine/api";
export const MIB = 2 ** 20;
export const GIB = 2 ** 30;

export function json(status, body) {
  return { status, headers: { "content-type": "application/json" }, text: JSON.stringify(body) };
}

export function html(status, text, headers = {}) {
  const page = `<html><head><title>Error</title></head><body>${text}</body></html>`;
  return { status, headers: { "content-type": "text/html", ...headers }, text: page };
}

export class Refusal extends Error {
  constructor(reply) {
    super(reply.text);
    this.reply = reply;
  }
}

export const fault = (status, detail, reason = "Operation Failed") => new Refusal(json(status, { reason, detail }));
export const cannot = (status, verb, why) => fault(status, `[Cannot ${verb} Virtual Disk. ${why}]`);
export const notFound = () => new Refusal({ status: 404, headers: {}, text: "" });
export const IN_PROGRESS = "Related operation is currently in progress. Please try again later.";

export const listOf = (name, items) => (items.length > 0 ? { [name]: items } : {});
export const link = (collection, id) => ({ href: `${API}/${collection}/${id}`, id });
export const flag = (value, otherwise) => (value === undefined ? otherwise : ["true", "1"].includes(String(value)));
export const isBlock = (domain) => ["iscsi", "fcp"].includes(domain.storage);
export const titled = (status) => status.replace(/(^|_)(.)/g, (_, gap, letter) => (gap && " ") + letter.toUpperCase());

export function showDisk(disk, withHolders) {
  const holders = disk.holders.map((id) => link("vms", id));
  return {
    ...link("disks", disk.id),
    name: disk.name,
    alias: disk.name,
    description: disk.description,
    image_id: disk.imageId,
    status: disk.status,
    format: disk.format,
    sparse: String(disk.sparse),
    shareable: String(disk.shareable),
    provisioned_size: String(disk.size),
    actual_size: String(disk.sparse ? 0 : disk.size),
    total_size: String(disk.sparse ? 0 : disk.size),
    content_type: disk.contentType,
    wipe_after_delete: String(disk.wipes),
    storage_type: "image",
    disk_profile: disk.profile && link("diskprofiles", disk.profile.id),
    storage_domains: { storage_domain: [link("storagedomains", disk.domainId)] },
    vms: withHolders && holders.length > 0 ? { vm: holders } : undefined,
  };
}

export function showDomain(domain, { withStatus = false } = {}) {
  const isUnattached = domain.status === "unattached";
  return {
    ...link("storagedomains", domain.id),
    name: domain.name,
    type: domain.type,
    storage: { type: domain.storage },
    status: withStatus || isUnattached ? domain.status : undefined,
    external_status: domain.externalStatus,
    supports_discard: String(domain.supportsDiscard),
    wipe_after_delete: String(domain.wipes),
    available: String(domain.availableGib * GIB),
    critical_space_action_blocker: String(domain.blockerGib),
    data_centers: isUnattached ? undefined : { data_center: [link("datacenters", domain.dataCenterId)] },
  };
}

/** Each data center has one cluster here, with the same id. */
export const showVm = ({ id, name, status, dataCenterId }) => ({
  ...link("vms", id),
  name,
  status,
  cluster: link("clusters", dataCenterId),
});

export function showAttachment(diskId, vmId, attachment) {
  return {
    ...link(`vms/${vmId}/diskattachments`, diskId),
    active: String(attachment.active),
    read_only: String(attachment.readOnly),
    pass_discard: String(attachment.discards ?? false),
    interface: attachment.interface,
    disk: link("disks", diskId),
    vm: link("vms", vmId),
  };
}
