#!/usr/bin/env bash
# Installs Harbor, which runs evaluations, into the directory given.
set -euo pipefail
out=$(realpath -m "$1")

# Harbor needs a later Python than Debian 12 has.
micromamba create --quiet --yes --no-rc --prefix "$out" --channel conda-forge python=3.13 pip
"$out/bin/python" -m pip install --quiet --no-compile --root-user-action=ignore 'harbor[e2b]==0.25.0'
