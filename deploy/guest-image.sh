#!/usr/bin/env bash
# Builds the guest daemon, and packs it into the directory given: as guest.erofs
# for gVisor, and as guest.cpio, an initramfs, for microVMs. These are apart from
# the templates' image so that either can change alone. It heeds GOARCH.
set -euo pipefail
out=$(realpath -m "$1")
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -m 0755 "$work/root"
CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o "$work/root/skerry-guest" ./node/guest/skerry-guest

# Both are reproducible, and replaced only when they differ: nodes snapshot their
# templates again when one changes.
chmod 0755 "$work/root/skerry-guest"
touch -d @0 "$work/root/skerry-guest"
mkfs.erofs --quiet -x-1 -E noinline_data -T 0 -U 00000000-0000-0000-0000-000000000000 --all-root \
	"$work/guest.erofs" "$work/root"
echo skerry-guest | cpio --quiet -o -H newc -R 0:0 --reproducible -D "$work/root" >"$work/guest.cpio"
for name in guest.erofs guest.cpio; do
	if ! cmp -s "$work/$name" "$out/$name"; then
		install -D -m 0644 "$work/$name" "$out/$name.new"
		mv "$out/$name.new" "$out/$name"
	fi
done
