#!/usr/bin/env bash
# Builds the guest daemon, and packs it as the image named by the argument.
# It is apart from the templates' image so that either can change alone.
set -euo pipefail
out=$(realpath -m "$1")
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -m 0755 "$work/root"
CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o "$work/root/skerry-guest" ./node/guest/skerry-guest

# The image is reproducible, and replaced only when it differs: nodes snapshot
# their templates again when it changes.
mkfs.erofs --quiet -E noinline_data -T 0 -U 00000000-0000-0000-0000-000000000000 --all-root \
	"$work/guest.erofs" "$work/root"
if ! cmp -s "$work/guest.erofs" "$out"; then
	install -D -m 0644 "$work/guest.erofs" "$out.new"
	mv "$out.new" "$out"
fi
