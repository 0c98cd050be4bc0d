# A Linux machine that runs Skerry, for macOS; see docs/rootless.md. With the .deb for the Mac's
# architecture in the current folder:
#
#   limactl start --timeout 30m --mount-only "$PWD" --set ".param.DIST = \"$PWD\"" skerry.yaml
minimumLimaVersion: 2.0.0
base: template:_images/debian-13

cpus: 4
memory: 8GiB
disk: 60GiB
containerd:
  system: false
  user: false

param:
  # The folder with the .deb.
  DIST: ""

provision:
  # This runs at every start.
  - mode: system
    script: |
      #!/bin/bash
      set -euo pipefail
      if ! command -v skerry >/dev/null; then
        apt-get update
        apt-get install -y "$PARAM_DIST"/skerry_*_"$(dpkg --print-architecture)".deb
      fi
      SKERRY_EXTRA_IMAGES=none skerry setup
      systemctl enable --now skerry

probes:
  - description: Skerry to be ready
    script: |
      #!/bin/bash
      timeout 120 bash -c 'until sudo test -e /var/lib/skerry/env; do sleep 2; done'
    hint: Run `limactl shell skerry sudo skerry doctor`, and read /var/log/cloud-init-output.log there.

message: |
  Skerry is at http://127.0.0.1:3000. To point an SDK at it:
    eval "$(limactl shell {{.Name}} sudo cat /var/lib/skerry/env)"
