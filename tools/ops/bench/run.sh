#!/usr/bin/env bash
# Usage: run.sh PATH_TO_SKERRY [FLAG OF SKERRY BENCH]...
#
# Starts a world, runs `skerry bench` against it, and removes it. These may be set:
#   REGIONS, POOL  the world's --regions and --pool
#   RUNTIME        its --runtime
#   GROWTH_MB      its --pool-growth-mb: 0, so that every sample meets the same pool
#   SERVER         another release's skerry, to run the world with
set -euo pipefail
skerry=$1
dir=$(mktemp -d)
metrics=127.$((RANDOM % 250 + 1)).0.1:9464
"${SERVER:-$skerry}" dev --dir "$dir" --regions "${REGIONS:-3}" ${POOL:+--pool "$POOL"} --pool-growth-mb "${GROWTH_MB:-0}" \
	${RUNTIME:+--runtime "$RUNTIME"} --listen 127.0.0.1:0 --metrics-listen "$metrics" &
dev=$!
trap 'kill $dev 2>/dev/null; wait $dev; rm -rf "$dir"' EXIT
# skerry dev has a deadline of its own.
until [ -e "$dir/env" ]; do
	kill -0 $dev
	sleep 0.2
done
. "$dir/env"
"$skerry" bench --world "$dir" --metrics-url "http://$metrics/metrics" "${@:2}"
