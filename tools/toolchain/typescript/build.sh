#!/usr/bin/env bash
# Installs TypeScript, for the interpreter's tests, as a global package of the
# directory given. The version is that of deploy/image.
set -euo pipefail
npm install --global --prefix "$(realpath -m "$1")" --no-audit --no-fund --ignore-scripts --loglevel=error typescript@5.9.3
