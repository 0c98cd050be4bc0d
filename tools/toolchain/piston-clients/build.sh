#!/usr/bin/env bash
# Installs clients of Piston's API, from PyPI and npm, into the directory given.
set -euo pipefail
out=$(realpath -m "$1")

python3 -m venv "$out/venv"
"$out/venv/bin/pip" install --quiet ultra-piston==1.0.1
npm install --prefix "$out" --no-audit --no-fund --ignore-scripts --loglevel=error piston-client@1.0.2
