# A Cinder volume: nomad volume create nomad/cinder.volume.hcl

type         = "csi"
plugin_id    = "stowage"
id           = "data"
name         = "data"
namespace    = "default"
capacity_min = "1GiB"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

mount_options {
  fs_type = "xfs"
}

parameters {
  # Nomad does not tell a plugin the namespace, so it is repeated here.
  scope = "default"

  # Without these two, Cinder takes its defaults.
  # type         = "ssd"
  # availability = "nova"

  # The user who may write to the new volume: nobody, as whom exec tasks run.
  uid = "65534"
}
