#!/usr/bin/env bash
# Usage: run.sh PATH_TO_SKERRY [FLAG OF SKERRY DEV]...
#
# Starts a world, runs `skerry bench` against it, and removes it.
set -euo pipefail
skerry=$1
dir=$(mktemp -d)
"$skerry" dev --dir "$dir" --listen 127.0.0.1:0 "${@:2}" &
dev=$!
trap 'kill $dev 2>/dev/null; wait $dev; rm -rf "$dir"' EXIT
# skerry dev has a deadline of its own.
until [ -e "$dir/env" ]; do
	kill -0 $dev
	sleep 0.2
done
. "$dir/env"
"$skerry" bench
