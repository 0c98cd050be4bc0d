#!/usr/bin/env bash
# Installs E2B's desktop SDKs into the directory given.
set -euo pipefail
out=$(realpath -m "$1")
cd "$(dirname "$0")"

python3 -m venv "$out/venv"
"$out/venv/bin/pip" install --quiet e2b==2.68.0 e2b-desktop==2.7.2 pytest==9.2.0 websockets==17.4
npm install --prefix "$out" --no-audit --no-fund --ignore-scripts --loglevel=error e2b@2.62.1 @e2b/desktop@2.4.0
