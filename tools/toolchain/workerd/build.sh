#!/usr/bin/env bash
# Puts Cloudflare's workerd in the directory given. Only the benchmark uses it, for comparison.
set -euo pipefail
out=$(realpath -m "$1")
npm install --prefix "$out" --no-audit --no-fund --ignore-scripts --loglevel=error workerd@1.20261217.1
mv "$out"/node_modules/@cloudflare/workerd-linux-*/bin/workerd "$out/"
rm -r "$out/node_modules" "$out"/package*.json
