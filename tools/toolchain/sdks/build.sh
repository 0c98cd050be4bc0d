#!/usr/bin/env bash
# Installs the official E2B SDKs and the Python checkers into the directory given.
set -euo pipefail
out=$(realpath -m "$1")
cd "$(dirname "$0")"

python3 -m venv "$out/venv"
"$out/venv/bin/pip" install --quiet --requirement requirements.txt

cp package.json "$out/"
npm install --prefix "$out" --no-audit --no-fund --ignore-scripts --loglevel=error
