#!/usr/bin/env bash
# Installs rclone, which a test runs in a sandbox, into the directory given.
set -euo pipefail
micromamba create --quiet --yes --no-rc --prefix "$(realpath -m "$1")" --channel conda-forge rclone=1.73.3
