# The CSI node plugin, on every client. It holds no credentials. See docs/nomad.md.

variable "plugin_id" {
  description = "The same as for the controller."
  default     = "stowage"
}

variable "provisioner_name" {
  description = "The same as for the controller."
  type        = string
}

variable "command" {
  description = "The stowage command on the clients."
  default     = "/usr/local/bin/stowage"
}

variable "client_state_dir" {
  description = "The clients' state_dir, which by default is the folder named client in their data_dir."
  default     = "/opt/nomad/data/client"
}

job "stowage-node" {
  id       = "${var.plugin_id}-node"
  name     = "${var.plugin_id}-node"
  type     = "system"
  priority = 90

  group "node" {
    task "plugin" {
      driver       = "raw_exec"
      kill_timeout = "30s"

      config {
        command = var.command
        args    = ["node"]
      }

      env {
        PROVISIONER_NAME = var.provisioner_name
      }

      csi_plugin {
        id   = var.plugin_id
        type = "node"

        # raw_exec maps no folders, so the plugin is given the host's own paths.
        stage_publish_base_dir = "${var.client_state_dir}/csi/node/${var.plugin_id}"
      }

      # Gluster's clients leave the task, so that they outlive it. e2fsck needs this much for a large disk.
      resources {
        cpu    = 100
        memory = 1024
      }
    }
  }
}
