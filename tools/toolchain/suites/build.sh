#!/usr/bin/env bash
# Installs Inspect's and LangChain's test suites for sandboxes into the directory given.
set -euo pipefail
out=$(realpath -m "$1")
cd "$(dirname "$0")"

# inspect-sandboxes needs a newer Python than Debian 12 has.
micromamba create --quiet --yes --no-rc --prefix "$out" --channel conda-forge python=3.12 pip
# Most of what these depend on is never imported, so compiling it would be wasted.
"$out/bin/pip" install --quiet --no-compile --requirement requirements.txt
