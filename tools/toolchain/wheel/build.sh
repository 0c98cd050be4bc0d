#!/usr/bin/env bash
# Installs what builds the Python package's wheel into the directory given.
set -euo pipefail
python3 -m venv "$1"
"$1/bin/pip" install --quiet 'hatchling>=1.27,<2'
