#!/usr/bin/env bash
# Installs SeaweedFS, the S3 service of the tests, into the directory given.
set -euo pipefail
micromamba create --quiet --yes --no-rc --prefix "$(realpath -m "$1")" --channel conda-forge seaweedfs=4.18
