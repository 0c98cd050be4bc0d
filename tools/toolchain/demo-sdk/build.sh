#!/usr/bin/env bash
# Installs the one SDK that the demo uses into the directory given, in the version that the tests use.
set -euo pipefail
out=$(realpath -m "$1")
cd "$(dirname "$0")"

python3 -m venv "$out"
"$out/bin/pip" install --quiet --no-compile --constraint versions.txt e2b-code-interpreter
