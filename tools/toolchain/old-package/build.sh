#!/usr/bin/env bash
# Builds the .deb of release 33eca20 with that release's own Makefile, as skerry.deb in the directory given.
set -euo pipefail
commit=33eca20c6e9a5ee093450a1932a8f1c64e3beb60
out=$(realpath -m "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

git clone --quiet --shared --no-checkout "$(git -C "$(dirname "$0")" rev-parse --show-toplevel)" "$work"
if ! git -C "$work" checkout --quiet "$commit"; then
	echo "This checkout lacks commit ${commit:0:7}. If it is a shallow clone, run: git fetch --unshallow" >&2
	exit 1
fi
MAKEFLAGS= make -C "$work" dist
install -D -m 0644 "$work"/dist/*.deb "$out/skerry.deb"
