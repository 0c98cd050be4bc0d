#!/usr/bin/env bash
# Installs R and its Jupyter kernel, for the interpreter's tests, into the directory given.
set -euo pipefail
out=$(realpath -m "$1")
micromamba create --quiet --yes --no-rc --prefix "$out" --channel conda-forge r-base=4.4 r-irkernel=1.3.2
# Three quarters of that is for compiling packages, which the tests do not.
cd "$out"
rm -rf ./*-conda-linux-gnu bin/*-conda-linux-gnu-* include lib/gcc libexec/gcc lib/lib*san.* share/{gir-1.0,locale,man}
