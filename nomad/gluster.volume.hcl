# A Gluster volume that many clients share: nomad volume create nomad/gluster.volume.hcl

type         = "csi"
plugin_id    = "stowage"
id           = "data"
name         = "data"
namespace    = "default"
capacity_min = "1GiB"

capability {
  access_mode     = "multi-node-multi-writer"
  attachment_mode = "file-system"
}

parameters {
  # Nomad does not tell a plugin the namespace, so it is repeated here.
  scope      = "default"
  volumetype = "replicate:3"

  # The user who may write to the new volume: nobody, as whom exec tasks run.
  uid = "65534"
}
