# The CSI controller. Its endpoint and credentials come from the Nomad variable nomad/jobs/PLUGIN_ID-controller.
# See docs/nomad.md.

variable "plugin_id" {
  description = "What volume files call this plugin. Each back end needs its own."
  default     = "stowage"
}

variable "provisioner_name" {
  description = "Marks the volumes as this cluster's. Never change it, and never share it with another cluster."
  type        = string
}

variable "command" {
  description = "The stowage command on the clients."
  default     = "/usr/local/bin/stowage"
}

job "stowage-controller" {
  id       = "${var.plugin_id}-controller"
  name     = "${var.plugin_id}-controller"
  priority = 90

  group "controller" {
    # Two copies at once could each make a volume for one name, so a client that is cut off gets no replacement.
    count = 1

    disconnect {
      lost_after = "8760h"
      replace    = false
    }

    task "plugin" {
      driver       = "raw_exec"
      kill_timeout = "30s"

      config {
        command = var.command
        args    = ["csi"]
      }

      env {
        PROVISIONER_NAME = var.provisioner_name
      }

      template {
        destination = "secrets/backend.env"
        perms       = "600"
        env         = true
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/${var.plugin_id}-controller" }}{{ range .Tuples }}
          {{ .K }}={{ .V | toJSON }}
          {{ end }}{{ end }}
        EOT
      }

      csi_plugin {
        id   = var.plugin_id
        type = "controller"
      }

      resources {
        cpu    = 100
        memory = 256
      }
    }
  }
}
