#!/usr/bin/env bash
# Installs the console's checkers, and the drivers of its browser tests, into the directory given.
set -euo pipefail
out=$(realpath -m "$1")
mkdir -p "$out"
cp "$(dirname "$0")/package.json" "$out/"
npm install --prefix "$out" --no-audit --no-fund --ignore-scripts --loglevel=error
