#!/usr/bin/env bash
# Downloads the wheels that the Python package needs on Debian 13 into the directory given, for a
# host that has no network.
set -euo pipefail
out=$(realpath -m "$1")
cd "$(dirname "$0")"

python3 -m pip download --quiet --dest "$out" --constraint versions.txt --only-binary :all: --python-version 3.13 \
	--platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 e2b-code-interpreter
