#!/usr/bin/env bash
# Builds release 33eca20 from this repository's history into the directory given, for the tests
# that upgrade from it. Those run under gVisor and open no console, so it has no kernel and no xterm.js.
set -euo pipefail
commit=33eca20c6e9a5ee093450a1932a8f1c64e3beb60
out=$(realpath -m "$1")
cd "$(dirname "$0")/../../.."
cached=$PWD/deploy/cached.sh

if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
	echo "This checkout lacks commit ${commit:0:7}. If it is a shallow clone, run: git fetch --unshallow" >&2
	exit 1
fi
version=0.1.0-dev.$(git rev-list --count "$commit").g${commit:0:7}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git archive "$commit" | tar --extract -C "$work"
cd "$work"

# The cache knows a recipe by its content, so one that has not changed since is not built again.
"$cached" deploy/gvisor "$out/lib/skerry/gvisor"
"$cached" deploy/image "$out/lib/skerry/image"
deploy/guest-image.sh "$out/lib/skerry"
CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X skerry.dev/skerry/proto/release.stamp=$version" \
	-o "$out/bin/skerry" ./tools/skerry
