#!/usr/bin/env bash
# Installs the official MCP client into the directory given.
set -euo pipefail
out=$(realpath -m "$1")
cd "$(dirname "$0")"

python3 -m venv "$out/venv"
"$out/venv/bin/pip" install --quiet --requirement requirements.txt
