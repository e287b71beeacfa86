# A fleet of collectors. It needs a token with the scope `collect`, and the binary on each client:
#
#   nomad var put nomad/jobs/heddle-collectors token=...
#   nomad job run -var server=https://heddle.example.com deploy/collectors.nomad.hcl

variable "server" {
  description = "The server's URL, or those of all that share a database, with commas"
  type        = string
}

variable "collectors" {
  type    = number
  default = 3
}

variable "labels" {
  type    = string
  default = "fleet"
}

variable "binary" {
  type    = string
  default = "/usr/local/bin/heddle"
}

job "heddle-collectors" {
  group "collector" {
    count = var.collectors

    # The spool and the offsets follow a collector when Nomad moves it.
    ephemeral_disk {
      size    = 1200
      sticky  = true
      migrate = true
    }

    # A replacement is refused until the server has seen its predecessor go.
    restart {
      delay = "10s"
      mode  = "delay"
    }

    task "heddle" {
      driver       = "raw_exec"
      kill_timeout = "20s"

      config {
        command = var.binary
        # A replacement has the same index, and so the same name.
        args = [
          "collector", "--server", var.server, "--label", var.labels,
          "--name", "${NOMAD_JOB_NAME}-${NOMAD_ALLOC_INDEX}", "--data", "${NOMAD_ALLOC_DIR}/data",
        ]
      }

      template {
        data        = "HEDDLE_TOKEN={{ with nomadVar \"nomad/jobs/heddle-collectors\" }}{{ .token }}{{ end }}"
        destination = "secrets/token.env"
        env         = true
      }

      resources {
        cpu    = 500
        memory = 256
      }
    }
  }
}
